"""The names and UIDs that the API server would give the pods and workloads of a simulation."""

from collections import Counter

from msgspec.structs import replace

from playhead.inputs.documents.loader import Document
from playhead.kube.manifests.workloads import Workload
from playhead.kube.models.core import Metadata, Pod


def get_namespace(metadata: Metadata) -> str:
    return metadata.namespace or "default"


class NameRegistry:
    """Enforces unique names as the API server does. Generated names use a counter, to be deterministic."""

    def __init__(self, pod_sources: list[tuple[Pod | Workload, Document]]) -> None:
        self._used_names: set[tuple[str, str, str]] = set()
        self._uids: set[str] = set()
        self._next_suffix: Counter[tuple[str, str, str]] = Counter()
        for pod_source, source in pod_sources:
            if pod_source.metadata.name:
                self.register_name(
                    "Pod" if isinstance(pod_source, Pod) else pod_source.kind, pod_source.metadata, source
                )

    def register_name(self, kind: str, metadata: Metadata, source: Document) -> None:
        key = (kind, get_namespace(metadata), metadata.name)
        if key in self._used_names:
            raise source.build_error(
                f"another {kind} in this namespace has the same name", "metadata", "name"
            )
        if metadata.uid in self._uids:
            raise source.build_error(
                "another object has the same UID; remove it from the copy", "metadata", "uid"
            )
        self._used_names.add(key)
        if metadata.uid:
            self._uids.add(metadata.uid)

    def fill_name_and_uid(self, kind: str, metadata: Metadata) -> Metadata:
        namespace, name = get_namespace(metadata), metadata.name
        counter_key = (kind, namespace, metadata.generate_name)
        while not name:
            candidate = f"{metadata.generate_name}{self._next_suffix[counter_key]}"
            self._next_suffix[counter_key] += 1
            if (kind, namespace, candidate) not in self._used_names:
                name = candidate
                self._used_names.add((kind, namespace, name))
        uid = metadata.uid or (f"{namespace}/{name}" if kind == "Pod" else "")
        return replace(metadata, name=name, namespace=namespace, uid=uid)
