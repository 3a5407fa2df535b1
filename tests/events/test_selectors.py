from random import Random

from playhead.events.shapes import CompiledSelector, Requirement, matches_selector

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def test_compiled_selector_equals_matches_selector():
    rng = Random(1)
    for _ in range(5000):
        selector = tuple(
            Requirement(rng.choice("ab"), rng.choice(OPERATORS), tuple(rng.sample("123", rng.randint(0, 3))))
            for _ in range(rng.randint(0, 3))
        )
        labels = {key: rng.choice("123x") for key in rng.sample("abc", rng.randint(0, 3))}
        assert CompiledSelector(selector).matches_labels(labels) == matches_selector(selector, labels)
