"""Simulates the control plane's handling of storage objects that have no UID."""

from collections.abc import Iterator

from msgspec.structs import replace

from playhead.events.storage import AnyStorage, Claim, StorageClass, Volume
from playhead.inputs.documents.loader import Document
from playhead.inputs.observations import StorageObserved
from playhead.kube.convert.storage import BETA_CLASS, KINDS
from playhead.kube.models import core
from playhead.kube.models.storage import PersistentVolumeClaim, StorageObject

_DEFAULT_CLASS_ANNOTATION = "storageclass.kubernetes.io/is-default-class"


class ManifestStorage:
    def __init__(self) -> None:
        self._specs: dict[str, AnyStorage | None] = {}
        self._arrival_times: dict[str, float] = {}
        self._new_claims: dict[str, bool] = {}  # by key; True if the claim uses the default class
        self._default_class = ""

    def add_object(self, kind: str, item: StorageObject, source: Document, at: float) -> None:
        observation = KINDS[kind].convert_object(item)
        if observation.key in self._specs:
            raise source.build_error(f"another {kind} has the same name", "metadata", "name")
        if kind == "StorageClass" and item.metadata.annotations.get(_DEFAULT_CLASS_ANNOTATION) == "true":
            self._default_class = item.metadata.name
        spec, is_new = observation.spec, not item.metadata.uid
        if is_new and isinstance(spec, Volume):
            spec = replace(spec, available=not spec.claim)
        if is_new and isinstance(spec, Claim):
            has_class_name = source.get_child("spec", "storageClassName").data is not None
            self._new_claims[observation.key] = not (
                has_class_name or BETA_CLASS in item.metadata.annotations
            )
        self._specs[observation.key], self._arrival_times[observation.key] = spec, at

    def create_pod_claims(self, pod: core.Pod, spec: Document, templates: Document, at: float) -> core.Pod:
        """Create the claims for the ephemeral volumes of `pod`, and for its StatefulSet's `templates`."""
        metadata, volumes = pod.metadata, {volume.name: volume for volume in pod.spec.volumes}
        for index, volume in enumerate(pod.spec.volumes):
            if volume.ephemeral is not None:
                template = spec.get_child("volumes", index, "ephemeral", "volumeClaimTemplate")
                owner = core.OwnerReference("Pod", metadata.name, metadata.uid, controller=True)
                self._create_claim(f"{metadata.name}-{volume.name}", metadata.namespace, template, at, owner)
        if not templates.data:
            return pod
        for index, claim in enumerate(templates.convert_to(tuple[PersistentVolumeClaim, ...])):
            volume_name, name = claim.metadata.name, f"{claim.metadata.name}-{metadata.name}"
            volumes[volume_name] = core.Volume(volume_name, core.ClaimSource(name))
            self._create_claim(name, metadata.namespace, templates.get_child(index), at)
        return replace(pod, spec=replace(pod.spec, volumes=tuple(volumes.values())))

    def build_observations(self) -> Iterator[tuple[StorageObserved, float]]:
        for key, uses_default_class in self._new_claims.items():
            claim = self._specs[key]
            assert isinstance(claim, Claim)
            claim = replace(claim, storage_class=self._default_class) if uses_default_class else claim
            volume = claim.volume or self._select_immediate_volume(key, claim)
            if isinstance(bound_volume := self._specs.get(Volume.build_key(volume)), Volume):
                self._specs[Volume.build_key(volume)] = replace(
                    bound_volume, claim=key.partition("/")[2], available=False
                )
                claim = replace(claim, volume=volume, bound=True)
            self._specs[key] = claim
        return (
            (StorageObserved(key, spec), self._arrival_times[key])
            for key, spec in self._specs.items()
            if spec
        )

    def _create_claim(
        self, name: str, namespace: str, template: Document, at: float, *owners: core.OwnerReference
    ) -> None:
        if Claim.build_key(f"{namespace}/{name}") not in self._specs:
            claim = template.convert_to(PersistentVolumeClaim)
            metadata = core.Metadata(
                name, namespace=namespace, annotations=claim.metadata.annotations, owner_references=owners
            )
            self.add_object("PersistentVolumeClaim", replace(claim, metadata=metadata), template, at)

    def _select_immediate_volume(self, key: str, claim: Claim) -> str:
        """Return the name of the volume that `claim` binds to without waiting for a pod, or ''."""
        name = key.partition("/")[2]
        storage_class = self._specs.get(StorageClass.build_key(claim.storage_class))
        storage_class = storage_class if isinstance(storage_class, StorageClass) else StorageClass()
        if storage_class.waits_for_pod:
            return ""
        if storage_class.provisioner:
            volume_name = f"pvc-{name.replace('/', '.')}"
            self._arrival_times[Volume.build_key(volume_name)] = self._arrival_times[key]
            self._specs[Volume.build_key(volume_name)] = Volume(
                claim.storage_class,
                claim.size,
                affinity=storage_class.topologies,
                driver=storage_class.provisioner,
                handle=volume_name,
            )
            return volume_name
        candidates = (
            (volume.claim != name, volume.size, volume_key.partition("/")[2])
            for volume_key, volume in self._specs.items()
            if isinstance(volume, Volume)
            and volume.matches_claim(claim)
            and (volume.claim == name or volume.is_available_for_claim(claim))
        )
        return min(candidates, default=(False, 0, ""))[2]
