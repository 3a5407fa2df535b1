"""The pods that a workload's controller would create."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, ClassVar

import msgspec

from playhead.kube.models.core import PLACEMENT_KEYS, ApiStruct, Condition, Metadata, OwnerReference, PodSpec

KINDS = ("Job", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")
TEMPLATE_HASH = "pod-template-hash"

Count = Annotated[int, msgspec.Meta(ge=0)]


class Template(ApiStruct, frozen=True):
    misplaced: ClassVar = dict.fromkeys(PLACEMENT_KEYS, "in the template's spec")

    spec: PodSpec
    metadata: Metadata = Metadata()


class WorkloadSpec(ApiStruct, frozen=True):
    misplaced: ClassVar = Template.misplaced

    template: Template
    replicas: Count = 1
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""
    suspend: bool = False


class WorkloadStatus(ApiStruct, frozen=True):
    succeeded: Count = 0
    conditions: tuple[Condition, ...] = ()


class Workload(ApiStruct, frozen=True):
    spec: WorkloadSpec
    kind: str = ""
    metadata: Metadata = Metadata()
    status: WorkloadStatus = WorkloadStatus()

    def get_parallelism(self) -> int:
        return self.spec.parallelism if self.kind == "Job" else self.spec.replicas

    def compute_pod_count(self, has_run_time: bool) -> int:
        """A Job creates more than `parallelism` pods only if they end, that is, if `has_run_time` is True."""
        spec, status = self.spec, self.status
        if self.kind != "Job":
            return spec.replicas
        has_ended = any(
            condition.type in ("Complete", "Failed") and condition.status == "True"
            for condition in status.conditions
        )
        if has_ended or spec.suspend or not spec.parallelism:
            return 0
        if spec.completions is None:
            return 0 if status.succeeded else spec.parallelism
        remaining_count = max(spec.completions - status.succeeded, 0)
        return remaining_count if has_run_time else min(remaining_count, spec.parallelism)

    def generate_pod_metadata(self, count: int) -> Iterator[Metadata]:
        """Only a StatefulSet's pods have fixed names; the rest have a `generate_name`."""
        name, template = self.metadata.name, self.spec.template
        owner = OwnerReference(self.kind, name, self.metadata.uid, controller=True)
        common_labels = template.metadata.labels
        if self.kind == "Job":
            common_labels = {"job-name": name, "batch.kubernetes.io/job-name": name} | common_labels
        elif self.kind == "Deployment":
            revision = hashlib.sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:10]
            common_labels = common_labels | {TEMPLATE_HASH: revision}
        for index in range(count):
            pod_name, labels = "", common_labels
            if self.kind == "StatefulSet":
                pod_name = f"{name}-{index}"
                labels = common_labels | {
                    "statefulset.kubernetes.io/pod-name": pod_name,
                    "apps.kubernetes.io/pod-index": str(index),
                }
            elif self.spec.completion_mode == "Indexed":
                labels = common_labels | {"batch.kubernetes.io/job-completion-index": str(index)}
            yield Metadata(
                name=pod_name,
                generate_name=f"{name}-",
                namespace=self.metadata.namespace,
                creation_timestamp=self.metadata.creation_timestamp,
                labels=labels,
                annotations=template.metadata.annotations,
                owner_references=(owner,),
            )


def list_owner_workloads(metadata: Metadata) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each workload that owns the object, directly or through a ReplicaSet."""
    for owner in metadata.owner_references:
        yield owner.kind, owner.name
        if owner.kind == "ReplicaSet" and (revision := metadata.labels.get(TEMPLATE_HASH)):
            yield "Deployment", owner.name.removesuffix(f"-{revision}")
