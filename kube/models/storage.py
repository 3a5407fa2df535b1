"""The fields of Kubernetes storage objects that Playhead reads. See `core` for the conventions."""

from typing import Annotated

import msgspec

from playhead.inputs.documents.coercion import build_choice_validator
from playhead.kube.models.core import (
    ApiStruct,
    Count,
    Expression,
    LabelSelector,
    Metadata,
    NodeSelector,
    Quantities,
    Quantity,
    ResourceRequirements,
)

AccessMode = Annotated[
    str, build_choice_validator("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
]
VolumeMode = Annotated[str, build_choice_validator("", "Filesystem", "Block")]


class StorageObject(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()


class Phase(ApiStruct, frozen=True):
    phase: str = ""


class ClaimSpec(ApiStruct, frozen=True):
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    access_modes: tuple[AccessMode, ...] = ()
    volume_mode: VolumeMode = ""
    selector: LabelSelector = LabelSelector()
    volume_name: str = ""


class PersistentVolumeClaim(StorageObject, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()


class ClaimReference(ApiStruct, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class VolumeAffinity(ApiStruct, frozen=True):
    required: NodeSelector | None = None


class Disk(ApiStruct, frozen=True):
    """The union of the fields of all volume sources; each source sets only its own."""

    driver: str = ""
    volume_handle: str = ""
    volume_id: str = msgspec.field(default="", name="volumeID")
    disk_uri: str = msgspec.field(default="", name="diskURI")
    pd_name: str = ""


class VolumeSpec(ApiStruct, frozen=True):
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    capacity: Quantities = {}
    access_modes: tuple[AccessMode, ...] = ()
    volume_mode: VolumeMode = ""
    node_affinity: VolumeAffinity = VolumeAffinity()
    claim_ref: ClaimReference | None = None
    csi: Disk | None = None
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    portworx_volume: Disk | None = None


class PersistentVolume(StorageObject, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()


class TopologyTerm(ApiStruct, frozen=True):
    match_label_expressions: tuple[Expression, ...] = ()


class StorageClass(StorageObject, frozen=True):
    provisioner: str = ""
    volume_binding_mode: Annotated[str, build_choice_validator("", "Immediate", "WaitForFirstConsumer")] = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class VolumeCount(ApiStruct, frozen=True):
    count: Count | None = None


class NodeDriver(ApiStruct, frozen=True):
    name: str = ""
    allocatable: VolumeCount = VolumeCount()


class CSINodeSpec(ApiStruct, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(StorageObject, frozen=True):
    spec: CSINodeSpec = CSINodeSpec()


class AttachmentSource(ApiStruct, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(ApiStruct, frozen=True):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(StorageObject, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()


class DriverSpec(ApiStruct, frozen=True):
    storage_capacity: bool = False


class CSIDriver(StorageObject, frozen=True):
    spec: DriverSpec = DriverSpec()


class CSIStorageCapacity(StorageObject, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None
