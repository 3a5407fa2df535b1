"""After any oversized object, an ordinary pod is bound, also after a restart."""

import json
import random
from typing import get_args

import pytest
from msgspec import inspect

from playhead.inputs.producer.schema import ProducerEvent
from playhead.kube.convert import disruption_budgets, metadata, pod_groups, storage, task_groups
from playhead.kube.models import core
from tests.inputs.limits.child import run_with_resource_limits
from tests.inputs.limits.generator import LABEL_KEY, OversizedValueGenerator, list_paths
from tests.inputs.limits.harness import KubeHarness, ProducerHarness, build_pod
from tests.support.kube import build_node_object

CASES_PER_LOG = 25
ANNOTATIONS = [
    value for value in vars(metadata).values() if isinstance(value, str) and "apache.org/" in value
]


def generate_objects(rng, struct, build_base, text_length=100_000, item_count=2500):
    """Yield objects with each field oversized alone, then random sets of fields, then all of them."""
    kind = inspect.type_info(struct)
    paths = list_paths(kind)
    assert paths
    subsets = [rng.sample(paths, min(len(paths), size)) for size in (2, 3, 5, 8, 13)]
    for index, chosen in enumerate([*([path] for path in paths), *subsets, paths]):
        print(struct.__name__, chosen[:13], flush=True)  # a failure shows the last one
        # The longest lists take long to build, so a seeded share of the cases has them.
        is_long = chosen is not paths and rng.random() < 0.25
        generator = OversizedValueGenerator(rng, chosen, text_length, item_count if is_long else 300)
        yield generator.build_value(kind, build_base(f"object-{index}"))


def build_base_pod(name, **options):
    pod = build_pod(name, {"cpu": "1m"}, labels={}, **options)
    del pod["metadata"]["annotations"]
    return pod | {"status": {}}


def generate_pods(rng, **options):
    for pod in generate_objects(rng, core.Pod, lambda name: build_base_pod(name, **options)):
        pod["metadata"]["labels"].setdefault(LABEL_KEY, "1")
        yield [("pods", pod)]


def generate_annotated_objects(rng):
    for index, key in enumerate([*ANNOTATIONS, "scheduling.k8s.io/group-name"]):
        groups = [f"g{n}" for n in range(20_000)]
        for text in (
            "x" * 250_000,
            json.dumps(dict.fromkeys(groups, "1")),
            json.dumps({"user": "u", "groups": groups}),
        ):
            name = f"object-{index}-{rng.getrandbits(24):x}"
            namespace = {"metadata": {"name": name, "annotations": {key: text}}}
            yield [("namespaces", namespace), ("pods", build_pod(name, {}, {key: text}, namespace=name))]


def generate_task_groups(rng):
    base = {"name": "g", "minMember": 20, "minResource": {"cpu": "1m"}}
    groups = generate_objects(rng, task_groups._TaskGroupSpec, lambda _: base, text_length=50_000)
    for index, group in enumerate(groups):
        annotations = {metadata.TASK_GROUPS: json.dumps([group]), metadata.TASK_GROUP_NAME: "g"}
        yield [("pods", build_pod(f"member-{index}", {"cpu": "1m"}, annotations, app=f"gang-{index}"))]


def generate_pod_groups(rng):
    groups = list(generate_objects(rng, pod_groups.PodGroup, build_named_object))
    specs = generate_objects(rng, pod_groups.PodGroupSpec, lambda _: {"minMember": 1})
    groups += [build_named_object(f"spec-{index}") | {"spec": spec} for index, spec in enumerate(specs)]
    for index, group in enumerate(groups):
        name = group["metadata"]["name"]
        volcano = build_pod(f"v{index}", {}, {"scheduling.k8s.io/group-name": name})
        yield [("podgroups.scheduling.volcano.sh", group), ("pods", volcano)]
        member = build_pod(f"c{index}", {}, labels={"scheduling.x-k8s.io/pod-group": name})
        yield [("podgroups.scheduling.x-k8s.io", group), ("pods", member)]


def build_named_object(name):
    return {"metadata": {"name": name}}


def generate_other_objects(rng):
    kinds = {
        "nodes": (core.Node, lambda name: build_node_object(name) | {"spec": {}}),
        "namespaces": (core.Namespace, build_named_object),
        "poddisruptionbudgets": (disruption_budgets.DisruptionBudget, build_named_object),
    }
    kinds |= {kind.plural: (kind.model, build_named_object) for kind in storage.KINDS.values()}
    for name, (struct, build_base) in kinds.items():
        yield from ([(name, item)] for item in generate_objects(rng, struct, build_base))


def generate_records(rng):
    for struct in get_args(ProducerEvent):
        required = {field.encode_name for field in inspect.type_info(struct).fields if field.required}

        def build_base(name, struct=struct, required=required):
            values = {key: {"cpu": 1} if key == "capacity" else name for key in required}
            return {"type": struct.__name__} | values

        for record in generate_objects(rng, struct, build_base, text_length=5000, item_count=300):
            yield [("inbox", record)]


GENERATORS = {
    "own_pods": generate_pods,
    "foreign_pods": lambda rng: generate_pods(rng, scheduler="other", nodeName="n1"),
    "annotations": generate_annotated_objects,
    "task_groups": generate_task_groups,
    "pod_groups": generate_pod_groups,
    "other_objects": generate_other_objects,
    "records": generate_records,
}


def check_oversized_objects(subject):
    def check_restart():
        harness.restart_leader()
        harness.assert_ordinary_pod_is_bound()

    harness = None
    for index, case in enumerate(GENERATORS[subject](random.Random(subject))):
        if index % CASES_PER_LOG == 0:
            if harness:
                check_restart()
            harness = ProducerHarness() if subject == "records" else KubeHarness()
        for kind, item in case:
            harness.observe_object(kind, item)
        harness.run_cycles()
        harness.assert_ordinary_pod_is_bound()
    check_restart()


@pytest.mark.slow
@pytest.mark.parametrize("subject", GENERATORS)
def test_ordinary_pod_is_bound_after_oversized_objects(subject):
    run_with_resource_limits(check_oversized_objects, subject, cpu_seconds=30)
