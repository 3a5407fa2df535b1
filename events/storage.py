"""Storage objects, reduced to the fields that affect scheduling."""

from playhead.events.base import Event, Labels, Value
from playhead.events.shapes import NodeTerm, Selector, matches_selector

OLD_TOPOLOGY, TOPOLOGY = "failure-domain.beta.kubernetes.io/", "topology.kubernetes.io/"
ZONE_LABELS = [prefix + name for prefix in (OLD_TOPOLOGY, TOPOLOGY) for name in ("zone", "region")]


class StorageObject(Value, frozen=True, tag_field="kind"):
    """Its key in the state is its kind, a slash and its name: `Claim/default/data`, `Volume/pv-1`."""

    @classmethod
    def build_key(cls, name: str) -> str:
        return f"{cls.__struct_config__.tag}/{name}"


class Claim(StorageObject, frozen=True, tag="Claim"):
    """Named `namespace/name`."""

    uid: str = ""
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    block: bool = False
    selector: Selector = ()
    volume: str = ""
    bound: bool = False  # the binding to `volume` is complete
    selected_node: str = ""
    owner: str = ""  # the UID of its controller
    unusable: str = ""  # "being deleted" or "lost"
    attributes_class: str = ""


class Volume(StorageObject, frozen=True, tag="Volume"):
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    block: bool = False
    labels: Labels = {}
    affinity: tuple[NodeTerm, ...] | None = None
    zones: Selector = ()  # from its zone and region labels
    claim: str = ""
    claim_uid: str = ""
    available: bool = False
    terminating: bool = False
    driver: str = ""
    handle: str = ""
    attributes_class: str = ""

    def matches_claim(self, claim: Claim) -> bool:
        requested = (claim.storage_class, claim.block, claim.attributes_class)
        has_same_attributes = (self.storage_class, self.block, self.attributes_class) == requested
        return has_same_attributes and self.size >= claim.size and not self.terminating

    def is_available_for_claim(self, claim: Claim) -> bool:
        """Not required of a volume that is already pre-bound to `claim`."""
        has_access_modes = set(claim.access_modes) <= set(self.access_modes)
        return (
            self.available
            and not self.claim
            and has_access_modes
            and matches_selector(claim.selector, self.labels)
        )


class StorageClass(StorageObject, frozen=True, tag="StorageClass"):
    provisioner: str = ""  # empty if it has no dynamic provisioning
    waits_for_pod: bool = False
    topologies: tuple[NodeTerm, ...] | None = None


class AttachLimits(StorageObject, frozen=True, tag="AttachLimits"):
    """Named after its node."""

    by_driver: dict[str, int] = {}


class Attachment(StorageObject, frozen=True, tag="Attachment"):
    node: str
    volume: str


class Driver(StorageObject, frozen=True, tag="Driver"):
    reports_capacity: bool = False


class Capacity(StorageObject, frozen=True, tag="Capacity"):
    storage_class: str
    nodes: Selector | None
    largest_volume: int


class Hidden(StorageObject, frozen=True, tag="Hidden"):
    """Named after a storage kind that Playhead is forbidden to read. No claim can be evaluated without it."""


AnyStorage = Claim | Volume | StorageClass | AttachLimits | Attachment | Driver | Capacity | Hidden


class StorageChanged(Event, frozen=True, tag="StorageChanged"):
    key: str
    spec: AnyStorage | None  # None once it is deleted


class ClaimAssigned(Event, frozen=True, tag="ClaimAssigned"):
    """Before the pod is bound, its claim must be bound to `volume`, or else provisioned on the pod's node."""

    pod: str
    claim: str
    volume: str = ""
