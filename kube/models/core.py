"""The fields of Kubernetes objects that Playhead reads. Decoding skips all others.

Every field has a default, because a BOOKMARK frame contains an empty object. The API server omits most empty
fields; those that it encodes as null accept None. Enumerations are plain strings, so that a value from a
newer server still decodes; they are validated only in files (see `coercion`).
"""

from typing import Annotated, ClassVar

import msgspec

from playhead.common.quantities import parse_thousandths
from playhead.inputs.documents.coercion import build_choice_validator, build_validator

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
SPREAD_ACTIONS = ("DoNotSchedule", "ScheduleAnyway")
SPREAD_POLICIES = ("Honor", "Ignore")
PLACEMENT_KEYS = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priorityClassName")

Quantity = Annotated[str | int, build_validator(parse_thousandths)]
Quantities = dict[str, Quantity]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
PreemptionPolicy = Annotated[str, build_choice_validator("", "PreemptLowerPriority", "Never")]


class ApiStruct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of all decoded types. As a field's type, an object of which only the presence matters."""


class OwnerReference(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(ApiStruct, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()


class ResourceRequirements(ApiStruct, frozen=True):
    misplaced: ClassVar = {"*": "under requests or limits", "claims": None}

    requests: Quantities = {}
    limits: Quantities = {}


class ContainerPort(ApiStruct, frozen=True):
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: Annotated[str, build_choice_validator("", "TCP", "UDP", "SCTP")] = ""


class RestartRule(ApiStruct, frozen=True):
    action: str = ""


class VolumeMount(ApiStruct, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class Container(ApiStruct, frozen=True):
    misplaced: ClassVar = {
        **dict.fromkeys(("requests", "limits"), "under resources"),
        **dict.fromkeys(PLACEMENT_KEYS, "in the pod's spec, beside containers"),
    }

    name: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: Annotated[str, build_choice_validator("", "Always", "OnFailure", "Never")] = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


class Expression(ApiStruct, frozen=True):
    key: str = ""
    operator: Annotated[str, build_choice_validator(*OPERATORS)] = ""
    values: tuple[str, ...] = ()


class LabelSelector(ApiStruct, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(ApiStruct, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(ApiStruct, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class PreferredNodeTerm(ApiStruct, frozen=True):
    weight: Int32 = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(ApiStruct, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = msgspec.field(default=(), name=PREFERRED)


class PodAffinityTerm(ApiStruct, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(ApiStruct, frozen=True):
    weight: Int32 = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(ApiStruct, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = msgspec.field(default=(), name=PREFERRED)


class Affinity(ApiStruct, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(ApiStruct, frozen=True):
    topology_key: str = ""
    max_skew: PositiveInt = 1
    when_unsatisfiable: Annotated[str, build_choice_validator(*SPREAD_ACTIONS)] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: PositiveInt = 1
    node_affinity_policy: Annotated[str, build_choice_validator(*SPREAD_POLICIES)] = "Honor"
    node_taints_policy: Annotated[str, build_choice_validator(*SPREAD_POLICIES)] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Toleration(ApiStruct, frozen=True):
    key: str = ""
    operator: Annotated[str, build_choice_validator("", "Equal", "Exists", "Gt", "Lt")] = ""
    value: str = ""
    effect: Annotated[str, build_choice_validator("", *TAINT_EFFECTS)] = ""


class SchedulingGate(ApiStruct, frozen=True):
    name: str = ""


class ClaimSource(ApiStruct, frozen=True):
    claim_name: str = ""


class IscsiSource(ApiStruct, frozen=True):
    iqn: str = ""
    read_only: bool = False


class RbdSource(ApiStruct, frozen=True):
    monitors: tuple[str, ...] | None = None
    pool: str = ""
    image: str = ""
    read_only: bool = False


class Volume(ApiStruct, frozen=True):
    """Only the volume sources that constrain placement."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: ApiStruct | None = None
    iscsi: IscsiSource | None = None
    rbd: RbdSource | None = None
    gce_persistent_disk: ApiStruct | None = None
    aws_elastic_block_store: ApiStruct | None = None
    azure_disk: ApiStruct | None = None
    cinder: ApiStruct | None = None
    vsphere_volume: ApiStruct | None = None
    portworx_volume: ApiStruct | None = None


class PodSpec(ApiStruct, frozen=True):
    node_name: str = ""
    scheduler_name: str = ""
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: Quantities = {}
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: PreemptionPolicy = ""
    runtime_class_name: str = ""
    host_network: bool = False
    host_users: bool | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[ApiStruct, ...] = ()
    workload_ref: ApiStruct | None = None
    scheduling_group: ApiStruct | None = None


class Condition(ApiStruct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerStatus(ApiStruct, frozen=True):
    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}


class PodStatus(ApiStruct, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: Quantities = {}
    resize: str = ""  # servers before 1.33 report Infeasible here


class Pod(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Taint(ApiStruct, frozen=True):
    key: str = ""
    value: str = ""
    effect: Annotated[str, build_choice_validator(*TAINT_EFFECTS)] = ""


class NodeSpec(ApiStruct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(ApiStruct, frozen=True):
    allocatable: Quantities = {}
    capacity: Quantities = {}
    declared_features: tuple[str, ...] = ()


class Node(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
