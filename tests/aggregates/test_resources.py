from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.aggregates.resources import ResourceRegistry, compute_pareto_frontier

RESOURCE_REGISTRY = ResourceRegistry()
AMOUNT_LISTS = st.lists(st.tuples(*[st.integers(-2, 3)] * 3), max_size=12)


def pack_amounts(amounts):
    return RESOURCE_REGISTRY.pack_resources(dict(zip(RESOURCE_REGISTRY.names, amounts, strict=True)))


@settings(derandomize=True, deadline=None)
@given(AMOUNT_LISTS)
def test_pareto_frontier_excludes_only_dominated_vectors(amount_list):
    def is_dominated(amounts):
        return any(
            other != amounts and all(a >= b for a, b in zip(other, amounts, strict=True))
            for other in amount_list
        )

    assert sorted(compute_pareto_frontier(map(pack_amounts, amount_list))) == sorted(
        {pack_amounts(amounts) for amounts in amount_list if not is_dominated(amounts)}
    )
