"""The headroom of each ResourceQuota. Only pause pods depend on it, so it is not recorded in the log."""

from collections.abc import Iterator
from contextlib import suppress

from playhead.aggregates.cluster import Cluster
from playhead.common.errors import BadInput
from playhead.common.quantities import Resources, parse_amount
from playhead.inputs.observations import Observation
from playhead.kube.informers.base import Informer
from playhead.kube.models.core import ApiStruct, Metadata, Quantities
from playhead.kube.models.decoding import Json, build_decoder


class _Amounts(ApiStruct, frozen=True):
    hard: Quantities = {}
    used: Quantities = {}


class _ResourceQuota(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Amounts = _Amounts()
    status: _Amounts = _Amounts()


_decode_quota = build_decoder(_ResourceQuota)


def _compute_headroom(quota: _ResourceQuota) -> Resources:
    """A pause pod's limits equal its requests, so the lower of the two bounds applies."""
    headroom: Resources = {}
    for key, hard in quota.spec.hard.items():
        name = key.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")
        with suppress(BadInput):  # too large to be a constraint
            free = parse_amount(name, hard) - parse_amount(name, quota.status.used.get(key, 0))
            headroom[name] = min(free, headroom.get(name, free))
    return headroom


class ResourceQuotaInformer(Informer):
    name, path = "resourcequotas", "/api/v1/resourcequotas"
    optional = True

    def __init__(self) -> None:
        super().__init__()
        self.headroom: dict[str, dict[str, Resources]] = {}  # by namespace, then by name
        self.changed_namespaces: set[str] = set()  # cleared by the caller

    def __len__(self) -> int:
        return sum(map(len, self.headroom.values()))

    def clear_cache(self) -> None:
        super().clear_cache()
        self.changed_namespaces.clear()
        self.headroom.clear()

    def on_update(self, item: Json, deleted: bool = False) -> None:
        quota = _decode_quota(item)
        namespace = quota.metadata.namespace
        quotas = self.headroom.setdefault(namespace, {})
        if deleted:
            quotas.pop(quota.metadata.name, None)
        else:
            quotas[quota.metadata.name] = _compute_headroom(quota)
        if not quotas:
            del self.headroom[namespace]
        if self.reconciled:  # a standby never clears the set
            self.changed_namespaces.add(namespace)

    def diff_with_state(self, cluster: Cluster) -> Iterator[Observation]:
        return iter(())
