"""Applies the generator's objects to the API server, and reads them back."""

from concurrent.futures import ThreadPoolExecutor

from tests.differential.generator import get_object_key

_CORE, _STORAGE = "/api/v1", "/apis/storage.k8s.io/v1"
KINDS = {
    "Namespace": (_CORE, "namespaces"),
    "RuntimeClass": ("/apis/node.k8s.io/v1", "runtimeclasses"),
    "Node": (_CORE, "nodes"),
    "StorageClass": (_STORAGE, "storageclasses"),
    "CSIDriver": (_STORAGE, "csidrivers"),
    "CSINode": (_STORAGE, "csinodes"),
    "CSIStorageCapacity": (_STORAGE, "csistoragecapacities"),
    "VolumeAttachment": (_STORAGE, "volumeattachments"),
    "PersistentVolume": (_CORE, "persistentvolumes"),
    "PersistentVolumeClaim": (_CORE, "persistentvolumeclaims"),
    "Pod": (_CORE, "pods"),
}


def get_collection_path(kind, namespace=None):
    group, plural = KINDS[kind]
    return f"{group}/namespaces/{namespace}/{plural}" if namespace else f"{group}/{plural}"


def get_object_path(item):
    kind, namespace, name = get_object_key(item)
    return f"{get_collection_path(kind, namespace)}/{name}"


def map_concurrently(function, items):
    with ThreadPoolExecutor(8) as executor:
        return list(executor.map(function, items))


class Server:
    def __init__(self, plane):
        self.plane = plane
        self._applied_objects = {}

    def sync_objects(self, desired):
        map_concurrently(
            self.delete_object, [item for key, item in self._applied_objects.items() if key not in desired]
        )
        changed = [item for key, item in desired.items() if item != self._applied_objects.get(key)]
        map_concurrently(
            self._write_object, [item for item in changed if item["kind"] in ("Namespace", "RuntimeClass")]
        )
        map_concurrently(
            self._write_object, [i for i in changed if i["kind"] not in ("Namespace", "RuntimeClass")]
        )
        self._applied_objects = dict(desired)

    def read_objects(self):
        kinds = [kind for kind in KINDS if kind != "RuntimeClass"]
        lists = map_concurrently(
            lambda kind: self.plane.call_api("GET", get_collection_path(kind))["items"], kinds
        )
        return [item | {"kind": kind} for kind, items in zip(kinds, lists, strict=True) for item in items]

    def create_object(self, item):
        return self.plane.call_api("POST", get_collection_path(*get_object_key(item)[:2]), item)

    def delete_object(self, item):
        if item["kind"] == "Namespace":  # no controller would finalize it
            return
        self.plane.call_api("DELETE", get_object_path(item) + "?gracePeriodSeconds=0")
        if item["kind"].startswith("PersistentVolume"):
            self.plane.call_api("PATCH", get_object_path(item), {"metadata": {"finalizers": None}})

    def _write_object(self, item):
        plane, kind, path, old = (
            self.plane,
            item["kind"],
            get_object_path(item),
            self._applied_objects.get(get_object_key(item)),
        )
        metadata = dict(item["metadata"])
        terminating = metadata.pop("deletionTimestamp", False)
        if kind == "Namespace":
            plane.add_namespace(metadata["name"])
        if kind == "Namespace" or (old and kind in ("Node", "Pod")):
            labels = {"$patch": "replace"} | metadata["labels"]
            spec = {"taints": None, "unschedulable": None} | item["spec"] if kind == "Node" else {}
            plane.call_api("PATCH", path, {"metadata": {"labels": labels}, "spec": spec})
        else:
            if old:
                self.delete_object(old)
            self.create_object(item | {"metadata": metadata})
        if "status" in item and (old or kind != "Node"):
            replacements = {
                name: {"$patch": "replace"} | resources
                for name, resources in item["status"].items()
                if kind == "Node"
            }
            plane.call_api("PATCH", path + "/status", {"status": item["status"] | replacements})
        if terminating and not (kind == "Pod" and "status" in item):
            plane.call_api("DELETE", path)
