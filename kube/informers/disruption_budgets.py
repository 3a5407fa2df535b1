"""The informer for PodDisruptionBudgets."""

from collections.abc import Iterator

from playhead.aggregates.cluster import Cluster
from playhead.inputs.observations import BudgetObserved, Observation
from playhead.kube.convert.disruption_budgets import DisruptionBudget, convert_budget
from playhead.kube.informers.base import Informer
from playhead.kube.models.decoding import Json, build_decoder

_decode_budget = build_decoder(DisruptionBudget)


class DisruptionBudgetInformer(Informer):
    name, path = "poddisruptionbudgets", "/apis/policy/v1/poddisruptionbudgets"
    optional = True

    def on_update(self, item: Json, deleted: bool = False) -> None:
        observation = convert_budget(_decode_budget(item))
        if deleted or observation.spec is None:
            self._remove_observation(observation.budget, BudgetObserved(observation.budget, None))
        else:
            self._store_observation(observation.budget, observation)

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        yield from [BudgetObserved(name, None) for name in cluster.budgets if name not in self.latest]
        yield from self.latest.values()

    def may_be_stale(self, cluster: Cluster) -> bool:
        recorded = {name: BudgetObserved(name, spec) for name, spec in cluster.budgets.items()}
        return bool(recorded) and recorded != self.latest
