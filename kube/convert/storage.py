"""Converts storage objects to observations, with kube-scheduler's semantics.

Fields that can no longer affect a decision are omitted, so that a change to them adds no event to the log.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from playhead.common.errors import BadInput
from playhead.common.quantities import parse_amount
from playhead.events import storage as specs
from playhead.events.shapes import NodeTerm, Requirement, Selector
from playhead.inputs.limits import truncate_text
from playhead.inputs.observations import StorageObserved
from playhead.kube.convert import constraints, metadata
from playhead.kube.convert.object_limits import limit_storage
from playhead.kube.models import storage as models
from playhead.kube.models.core import LabelSelector, NodeSelector
from playhead.kube.models.decoding import build_decoder

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_MATCH_NOTHING: Selector = (Requirement("", "In"),)
_MAX_SIZE = 2**63 - 1

# In-tree plugins that count against a CSI driver's limit: (spec field, provisioner, CSI driver).
_MIGRATED_PLUGINS = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_PROVISIONERS = {provisioner: driver for _, provisioner, driver in _MIGRATED_PLUGINS} | {
    "kubernetes.io/no-provisioner": ""
}


def _parse_size(quantity: str | int) -> int:
    try:
        return parse_amount("memory", quantity)
    except BadInput:  # the API server validated the syntax, so the value is too large
        return _MAX_SIZE


def _convert_selector(selector: LabelSelector) -> Selector:
    unsupported: set[str] = set()
    requirements = constraints.convert_label_selector(selector, unsupported)
    return _MATCH_NOTHING if unsupported or requirements is None else requirements


def _convert_claim(claim: models.PersistentVolumeClaim) -> specs.Claim:
    object_meta, spec, owner = claim.metadata, claim.spec, metadata.get_controller(claim.metadata)
    lost = "lost" if claim.status.phase == "Lost" else ""
    bound = bool(spec.volume_name) and BIND_COMPLETED in object_meta.annotations
    return specs.Claim(
        uid=object_meta.uid,
        storage_class=object_meta.annotations.get(BETA_CLASS, spec.storage_class_name),
        size=0 if bound else _parse_size(spec.resources.requests.get("storage", 0)),
        access_modes=tuple(sorted(set(spec.access_modes))),
        block=spec.volume_mode == "Block",
        selector=() if bound else _convert_selector(spec.selector),
        volume=spec.volume_name,
        bound=bound,
        selected_node="" if bound else object_meta.annotations.get(SELECTED_NODE, ""),
        owner=owner.uid if owner else "",
        unusable="being deleted" if object_meta.deletion_timestamp else lost,
        attributes_class="" if bound else spec.volume_attributes_class_name,
    )


def _convert_volume(volume: models.PersistentVolume) -> specs.Volume:
    object_meta, spec, claim_ref = volume.metadata, volume.spec, volume.spec.claim_ref
    driver, handle = _get_driver_and_handle(spec)
    return specs.Volume(
        storage_class=object_meta.annotations.get(BETA_CLASS, spec.storage_class_name),
        size=_parse_size(spec.capacity.get("storage", 0)),
        access_modes=() if claim_ref else tuple(sorted(set(spec.access_modes))),
        block=spec.volume_mode == "Block",
        labels={} if claim_ref else object_meta.labels,
        affinity=_convert_volume_affinity(spec.node_affinity.required),
        zones=_parse_zone_labels(object_meta.labels),
        claim=f"{claim_ref.namespace}/{claim_ref.name}" if claim_ref else "",
        claim_uid=claim_ref.uid if claim_ref else "",
        available=not claim_ref and volume.status.phase == "Available",
        terminating=object_meta.deletion_timestamp is not None,
        driver=driver,
        handle=handle,
        attributes_class=spec.volume_attributes_class_name,
    )


def _get_driver_and_handle(spec: models.VolumeSpec) -> tuple[str, str]:
    if spec.csi:
        return spec.csi.driver, spec.csi.volume_handle
    for source, _, driver in _MIGRATED_PLUGINS:
        if disk := getattr(spec, source):
            return driver, disk.disk_uri or disk.pd_name or disk.volume_id.rpartition("/")[2]
    return "", ""


def _convert_volume_affinity(required: NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    """Kubernetes matches a volume against node labels only, so `matchFields` is always satisfied."""
    terms = (required.node_selector_terms or ()) if required else ()
    if required is None or any(term.match_fields and not term.match_expressions for term in terms):
        return None
    selectors = (LabelSelector(match_expressions=term.match_expressions) for term in terms)
    return constraints.sort_canonically({NodeTerm(_convert_selector(selector)) for selector in selectors})


def _parse_zone_labels(labels: dict[str, str]) -> Selector:
    """A label may list several zones. A label with an empty entry is ignored."""
    zones_by_label = {
        key: {zone.strip() for zone in labels.get(key, "").split("__")} for key in specs.ZONE_LABELS
    }
    return tuple(
        Requirement(key, "In", tuple(sorted(zones)))
        for key, zones in zones_by_label.items()
        if "" not in zones
    )


def _convert_storage_class(item: models.StorageClass) -> specs.StorageClass:
    terms = {
        NodeTerm(
            constraints.sort_canonically(
                Requirement(expression.key, "In", expression.values)
                for expression in term.match_label_expressions
            )
        )
        for term in item.allowed_topologies
    }
    return specs.StorageClass(
        _PROVISIONERS.get(item.provisioner, item.provisioner),
        item.volume_binding_mode == "WaitForFirstConsumer",
        constraints.sort_canonically(terms) or None,
    )


def _convert_attach_limits(node: models.CSINode) -> specs.AttachLimits | None:
    counts = {driver.name: driver.allocatable.count for driver in node.spec.drivers or ()}
    limits = {name: count for name, count in sorted(counts.items()) if count is not None}
    return specs.AttachLimits(limits) if limits else None


def _convert_attachment(item: models.VolumeAttachment) -> specs.Attachment | None:
    volume = item.spec.source.persistent_volume_name
    return specs.Attachment(item.spec.node_name, volume) if volume else None


def _convert_driver(driver: models.CSIDriver) -> specs.Driver | None:
    return specs.Driver(reports_capacity=True) if driver.spec.storage_capacity else None


def _convert_capacity(item: models.CSIStorageCapacity) -> specs.Capacity | None:
    max_size = item.capacity if item.maximum_volume_size is None else item.maximum_volume_size
    if max_size is None or item.node_topology is None:
        return None
    return specs.Capacity(
        item.storage_class_name, _convert_selector(item.node_topology), _parse_size(max_size)
    )


class StorageKind(NamedTuple):
    plural: str
    model: type[models.StorageObject]
    spec_type: type[specs.StorageObject]
    convert_spec: Callable[[Any], specs.AnyStorage | None]  # returns None if the object constrains nothing
    api_prefix: str = "/apis/storage.k8s.io/v1"
    namespaced: bool = False

    def convert_object(self, item: models.StorageObject) -> StorageObserved:
        object_meta = item.metadata
        name = (
            f"{object_meta.namespace or 'default'}/{object_meta.name}"
            if self.namespaced
            else object_meta.name
        )
        return StorageObserved(
            self.spec_type.build_key(truncate_text(name)), limit_storage(self.convert_spec(item))
        )


KINDS = {
    kind.model.__name__: kind
    for kind in (
        StorageKind(
            "persistentvolumeclaims",
            models.PersistentVolumeClaim,
            specs.Claim,
            _convert_claim,
            "/api/v1",
            True,
        ),
        StorageKind("persistentvolumes", models.PersistentVolume, specs.Volume, _convert_volume, "/api/v1"),
        StorageKind("storageclasses", models.StorageClass, specs.StorageClass, _convert_storage_class),
        StorageKind("csinodes", models.CSINode, specs.AttachLimits, _convert_attach_limits),
        StorageKind("volumeattachments", models.VolumeAttachment, specs.Attachment, _convert_attachment),
        StorageKind("csidrivers", models.CSIDriver, specs.Driver, _convert_driver),
        StorageKind(
            "csistoragecapacities",
            models.CSIStorageCapacity,
            specs.Capacity,
            _convert_capacity,
            namespaced=True,
        ),
    )
}
DECODERS = {name: build_decoder(kind.model) for name, kind in KINDS.items()}
