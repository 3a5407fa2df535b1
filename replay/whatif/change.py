"""Parses the change that `whatif` evaluates: a queue file, added nodes and removed nodes."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from playhead.common.errors import BadInput
from playhead.common.formatting import format_count
from playhead.common.quantities import format_resources, parse_amount
from playhead.events.nodes import NodeSpec
from playhead.events.queues import QueueConfig
from playhead.inputs.observations import NodeObserved
from playhead.replay.whatif.trace import Trace

MAX_ADDED_NODES = 50_000
HOSTNAME_LABEL = "kubernetes.io/hostname"

_NODE_COUNT_PATTERN = re.compile(r"\s*\+?(\d{1,12})\s*(?::\s*(.*?)\s*)?", re.ASCII | re.DOTALL)
_ACCEPTED_FORMATS = "4, 4:NODE, 4:cpu=32,memory=256Gi[,label:KEY=VALUE], or a file of nodes"
_RESOURCE_ALIASES = {
    "vcore": "cpu",
    "cpus": "cpu",
    "mem": "memory",
    "gpu": "nvidia.com/gpu",
    "gpus": "nvidia.com/gpu",
}


class ClusterChange(msgspec.Struct, frozen=True):
    config: QueueConfig | None = None
    added_nodes: tuple[NodeObserved, ...] = ()
    removed_nodes: frozenset[str] = frozenset()
    descriptions: tuple[str, ...] = ()


def build_cluster_change(
    trace: Trace,
    queues: tuple[QueueConfig, str] | None = None,
    add: Sequence[str] = (),
    remove: Sequence[str] = (),
) -> ClusterChange:
    """`queues` is a configuration and the name of its file."""
    known_nodes = {name: node.spec for name, node in trace.build_initial_state().nodes.items() if node.spec}
    known_nodes |= {
        trace_event.payload.node: trace_event.payload.spec
        for trace_event in trace.events
        if isinstance(trace_event.payload, NodeObserved)
    }
    descriptions = [f"queues from {queues[1]}"] if queues else []
    added_nodes: dict[str, NodeSpec] = {}
    for text in add:
        descriptions.append(_add_nodes(text, known_nodes, added_nodes))
    removed_nodes: set[str] = set()
    for text in remove:
        names = [name for part in text.split(",") for name in _match_nodes(part.strip(), known_nodes)]
        removed_nodes.update(names)
        descriptions.append(f"remove {format_count(len(set(names)), 'node')} ({text})")
    nodes = tuple(NodeObserved(*item) for item in added_nodes.items())
    return ClusterChange(queues[0] if queues else None, nodes, frozenset(removed_nodes), tuple(descriptions))


def _add_nodes(text: str, known_nodes: dict[str, NodeSpec], added_nodes: dict[str, NodeSpec]) -> str:
    match = _NODE_COUNT_PATTERN.fullmatch(text)
    if match is None:
        file_nodes = _read_nodes(text)
        if duplicate_name := next(
            (name for name in file_nodes if name in known_nodes or name in added_nodes), None
        ):
            raise BadInput(f"--add-nodes: node {duplicate_name} in {text} already exists in the cluster")
        added_nodes |= file_nodes
        return f"add {format_count(len(file_nodes), 'node')} from {text}"
    node_count, template = int(match[1]), match[2]
    if not 0 < node_count <= MAX_ADDED_NODES - len(added_nodes):
        raise BadInput(f"--add-nodes takes 1 to {MAX_ADDED_NODES:,} nodes in total, not {node_count:,}")
    if template and "=" in template:
        spec, template_text = _parse_node_spec(template, known_nodes), ""
    else:
        template = template or _find_most_common_node(known_nodes)
        if template not in known_nodes:
            raise BadInput(
                f"--add-nodes: the log has no node {template!r}{_format_suggestion(template, known_nodes)}"
            )
        spec, template_text = replace(known_nodes[template], cordoned=False, uid=""), f" like {template}"
        # These taints are the template node's conditions, not part of its configuration.
        spec = replace(
            spec, taints=tuple(t for t in spec.taints if not t.key.startswith("node.kubernetes.io/"))
        )
    names = (name for n in count(1) if (name := f"added-{n}") not in known_nodes and name not in added_nodes)
    for _ in range(node_count):
        name = next(names)
        added_nodes[name] = replace(spec, labels=spec.labels | {HOSTNAME_LABEL: name})
    return f"add {format_count(node_count, 'node')}{template_text} ({format_resources(spec.capacity)})"


def _find_most_common_node(known_nodes: dict[str, NodeSpec]) -> str:
    if not known_nodes:
        raise BadInput(
            "--add-nodes: the log has no node to copy; specify a capacity, as in 4:cpu=32,memory=256Gi"
        )
    sizes = {name: tuple(sorted(spec.capacity.items())) for name, spec in known_nodes.items()}
    size = Counter(sizes.values()).most_common(1)[0][0]
    return next(name for name in known_nodes if sizes[name] == size)


def _parse_node_spec(text: str, known_nodes: dict[str, NodeSpec]) -> NodeSpec:
    capacity, labels = {}, {}
    known_resources = {name for spec in known_nodes.values() for name in spec.capacity}
    for part in filter(str.strip, text.split(",")):
        name, equals, value = (token.strip() for token in part.partition("="))
        if not equals or not name.removeprefix("label:"):
            raise BadInput(f"--add-nodes: {part.strip()!r} is not RESOURCE=AMOUNT or label:KEY=VALUE")
        if name.startswith("label:"):
            labels[name.removeprefix("label:")] = value
            continue
        name = name if name in known_resources else _RESOURCE_ALIASES.get(name.lower(), name)
        resources = known_resources | {"cpu", "memory", "pods", "ephemeral-storage"}
        if name not in resources and "/" not in name and not name.startswith("hugepages-"):
            suggestion = (
                _format_suggestion(name.lower(), resources) or f"; a label is written label:{name}={value}"
            )
            raise BadInput(f"--add-nodes: {name!r} is not a resource name{suggestion}")
        if name in capacity:
            raise BadInput(f"--add-nodes: {name} is given twice")
        try:
            capacity[name] = parse_amount(name, value)
        except BadInput as error:
            raise BadInput(f"--add-nodes: {name}: {error}") from None
    if not capacity:
        raise BadInput("--add-nodes: a node needs a capacity, as in 4:cpu=32,memory=256Gi")
    return NodeSpec(capacity, labels)


def _read_nodes(path: str) -> dict[str, NodeSpec]:
    from playhead.replay.simulation.workload import Workload

    try:
        with Path(path).open("rb") as file:
            steps = Workload([(file, path)]).steps
    except OSError as error:
        raise BadInput(
            f"--add-nodes: cannot read {path!r}: {error.strerror}. Give {_ACCEPTED_FORMATS}"
        ) from None
    observations = (step.observation for step in steps)
    file_nodes = {
        observation.node: observation.spec
        for observation in observations
        if isinstance(observation, NodeObserved)
    }
    if not file_nodes:
        raise BadInput(f"--add-nodes: {path} contains no node")
    return file_nodes


def _match_nodes(pattern: str, known_nodes: dict[str, NodeSpec]) -> list[str]:
    if pattern in known_nodes:
        return [pattern]
    key, equals, value = (token.strip() for token in pattern.removeprefix("label:").partition("="))
    if equals:
        names = [name for name, spec in known_nodes.items() if spec.labels.get(key) == value]
    else:
        names = [name for name in known_nodes if fnmatchcase(name, pattern)]
    if not names:
        suggestion = (
            _format_suggestion(pattern, known_nodes)
            or "; give a name, a pattern such as 'gpu-*', or LABEL=VALUE"
        )
        raise BadInput(f"--remove-nodes: no node in the log matches {pattern!r}{suggestion}")
    return names


def _format_suggestion(name: str, choices: dict[str, NodeSpec] | set[str]) -> str:
    matches = get_close_matches(name[:253], sorted(choices), 1)
    return f"; did you mean {matches[0]}?" if matches else ""
