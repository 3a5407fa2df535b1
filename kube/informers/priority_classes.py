"""The informer for PriorityClasses, which can opt their pods out of preemption."""

from collections.abc import Iterator

from playhead.aggregates.cluster import Cluster
from playhead.inputs.observations import Observation
from playhead.kube.convert.preemption import get_preemption_opt_out
from playhead.kube.informers.base import Informer
from playhead.kube.models.core import ApiStruct, Metadata
from playhead.kube.models.decoding import Json, build_decoder


class _PriorityClass(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    value: int = 0


_decode_class = build_decoder(_PriorityClass)


class PriorityClassInformer(Informer):
    """Emits no observations: opt-outs and the priorities of PodGroups are recorded in pods' shapes."""

    name, path = "priorityclasses", "/apis/scheduling.k8s.io/v1/priorityclasses"
    optional = True

    def __init__(self) -> None:
        super().__init__()
        self.opted_out: set[str] = set()
        self.priorities: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.priorities)

    def clear_cache(self) -> None:
        super().clear_cache()
        self.opted_out.clear()
        self.priorities.clear()

    def on_update(self, item: Json, deleted: bool = False) -> None:
        priority_class = _decode_class(item)
        metadata = priority_class.metadata
        if deleted:
            self.priorities.pop(metadata.name, None)
        elif self.priorities.get(metadata.name) != priority_class.value:
            self.priorities[metadata.name] = priority_class.value
            self.reconciled = False  # a PodGroup may name a class before it exists
        if (not deleted and bool(get_preemption_opt_out(metadata))) != (metadata.name in self.opted_out):
            self.opted_out ^= {metadata.name}
            self.reconciled = False  # its pods must be observed again

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        return iter(())
