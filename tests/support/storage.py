"""Storage objects in the API server's format."""

ZONE = "topology.kubernetes.io/zone"
PATHS = {
    "PersistentVolumeClaim": "/api/v1/namespaces/default/persistentvolumeclaims",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
}


def build_storage_class(name, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer"):
    item = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    return item | {"provisioner": provisioner, "volumeBindingMode": mode}


def build_claim_spec(storage_class):
    size = {"requests": {"storage": "1Gi"}}
    return {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"], "resources": size}


def build_claim_object(name, storage_class):
    item = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    return item | {"spec": build_claim_spec(storage_class)}


def build_volume_object(name, storage_class, zone, **spec):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    default_spec = {
        "storageClassName": storage_class,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "disks.example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": default_spec | spec,
    }


def build_claim_volumes(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
