"""Random classes, volumes, claims and what CSI drivers publish. No controller acts on them."""

from tests.differential.pods import (
    HOST,
    NAMESPACES,
    NODE_LABELS,
    NODES,
    ZONE,
    generate_expression,
    generate_selector,
)

DRIVERS = ("plain.example.com", "measured.example.com")
CLAIMS = tuple(f"claim-{index}" for index in range(14))
NAMESPACE = NAMESPACES[0]
_VOLUME_LABELS = {"speed": ("fast", "slow")}
_DELAYED_BINDING_CLASSES = ("static", "static", "plain", "measured")


def _build_object(kind, name, metadata=None, **fields):
    return {"kind": kind, "metadata": {"name": name} | (metadata or {})} | fields


def _choose_size(rng):
    return rng.choose_one("1Gi", "2Gi", "4Gi")


def generate_storage_classes(rng):
    def generate_delayed_binding_class(name, provisioner):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": rng.choose_subset("abc")}]}]
        fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        return _build_object(
            "StorageClass", name, **fields, **rng.sample_fields(0.5, allowedTopologies=zones)
        )

    return [
        generate_delayed_binding_class("static", "kubernetes.io/no-provisioner"),
        generate_delayed_binding_class("plain", DRIVERS[0]),
        generate_delayed_binding_class("measured", DRIVERS[1]),
        _build_object("StorageClass", "immediate", provisioner=DRIVERS[0]),
        _build_object("CSIDriver", DRIVERS[0], spec={}),
        _build_object("CSIDriver", DRIVERS[1], spec={"storageCapacity": True}),
    ]


def generate_storage_capacity(rng, name):
    fields = rng.sample_fields(
        0.9, nodeTopology=generate_selector(rng, NODE_LABELS), capacity=_choose_size(rng)
    )
    fields |= rng.sample_fields(0.3, maximumVolumeSize=_choose_size(rng))
    return _build_object(
        "CSIStorageCapacity", name, {"namespace": NAMESPACE}, storageClassName="measured", **fields
    )


def generate_csi_node(rng, node):
    drivers = [
        {"name": name, "nodeID": node}
        | rng.sample_fields(0.8, allocatable={"count": rng.choose_one(0, 1, 1, 2, 3)})
        for name in rng.choose_subset(DRIVERS)
    ]
    return _build_object("CSINode", node, spec={"drivers": drivers})


def generate_attachment(rng, name, volume):
    source = {"persistentVolumeName": volume["metadata"]["name"]}
    attacher = volume["spec"].get("csi", {}).get("driver", DRIVERS[0])
    spec = {"attacher": attacher, "nodeName": rng.choice(NODES), "source": source}
    return _build_object("VolumeAttachment", name, spec=spec)


def generate_volume(rng, name, claim=None):
    spec = {
        "capacity": {"storage": _choose_size(rng)},
        "accessModes": rng.choose_one(["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"]),
        "storageClassName": rng.choice(_DELAYED_BINDING_CLASSES),
    } | rng.sample_fields(0.1, volumeMode="Block")
    csi = {"csi": {"driver": rng.choice(DRIVERS), "volumeHandle": name}}
    spec |= csi if rng.draw_boolean(0.8) else {"hostPath": {"path": "/data"}}
    if rng.draw_boolean(0.6):
        hosts = {"key": HOST, "operator": "In", "values": rng.choose_subset(NODES, 5)}
        terms = rng.generate_list(
            lambda: {"matchExpressions": [rng.choose_one(hosts, generate_expression(rng, NODE_LABELS))]}
        )
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    if claim:
        spec["claimRef"] = {"namespace": NAMESPACE, "name": claim} | rng.sample_fields(
            0.1, uid="of-an-older-claim"
        )
    labels = rng.sample_fields(0.7, speed=rng.choose_one("fast", "slow"))
    if rng.draw_boolean(0.5):
        labels[rng.choose_one(ZONE, "failure-domain.beta.kubernetes.io/zone")] = "__".join(
            rng.choose_subset("abc")
        )
    phase = rng.choose_one(*["Available"] * 8, "Released", "Pending")
    return _build_object("PersistentVolume", name, {"labels": labels}, spec=spec, status={"phase": phase})


def generate_claim_spec(rng):
    return {
        "accessModes": [rng.choose_one(*["ReadWriteOnce"] * 4, "ReadWriteMany", "ReadWriteOncePod")],
        "resources": {"requests": {"storage": rng.choose_one("1Gi", _choose_size(rng))}},
        "storageClassName": rng.choose_one(*_DELAYED_BINDING_CLASSES * 4, "immediate", "absent"),
    } | rng.sample_fields(0.1, volumeMode="Block", selector=generate_selector(rng, _VOLUME_LABELS))


def generate_claim(rng, name, volume_name):
    """Return a claim, followed by its pre-bound volume if it has one."""
    spec, annotations, volumes = generate_claim_spec(rng), {}, []
    if rng.draw_boolean(0.5):
        spec["volumeName"] = volume_name
        spec["accessModes"] = [rng.choose_one("ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod")]
        annotations = rng.sample_fields(0.95, **{"pv.kubernetes.io/bind-completed": "yes"})
        volumes = [generate_volume(rng, volume_name, name)] if rng.draw_boolean(0.95) else []
    elif rng.draw_boolean(0.2):
        annotations = {"volume.kubernetes.io/selected-node": rng.choice(NODES)}
    elif rng.draw_boolean(0.2):
        volumes = [generate_volume(rng, volume_name, name)]
        volumes[0]["spec"]["storageClassName"] = spec["storageClassName"]
    metadata = {"namespace": NAMESPACE, "annotations": annotations}
    lost = rng.sample_fields(0.03, status={"phase": "Lost"})
    return [_build_object("PersistentVolumeClaim", name, metadata, spec=spec, **lost), *volumes]


def mount_claims(rng, pod):
    """Mount each claim at most once: kube-scheduler needs two volumes for a repeated unbound claim."""
    names = dict.fromkeys(rng.choose_subset((*CLAIMS * 3, "absent"), rng.choose_one(1, 2, 3)))
    pod["metadata"]["namespace"] = NAMESPACE
    pod["spec"]["volumes"] = [
        {"name": f"data-{index}", "persistentVolumeClaim": {"claimName": name}}
        for index, name in enumerate(names)
    ]


def mount_ephemeral_volume(rng, pod):
    """The volume's name determines whether the oracle makes `pod` the claim's owner."""
    source = {"volumeClaimTemplate": {"spec": generate_claim_spec(rng)}}
    name = rng.choose_one("owned", "owned", "owned", "unowned")
    pod["spec"].setdefault("volumes", []).append({"name": name, "ephemeral": source})
