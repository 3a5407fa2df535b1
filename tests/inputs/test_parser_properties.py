"""For any input, each parser returns a value or raises its own error. Valid values round-trip."""

import json
from contextlib import suppress

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.cli.options.listen import parse_address
from playhead.common.durations import parse_go_duration
from playhead.common.errors import BadInput
from playhead.common.quantities import MAX_AMOUNT, format_amount, parse_amount
from playhead.eventlog.factory import open_log
from playhead.eventlog.kafka import log
from playhead.events.codec import encode_record
from playhead.events.nodes import NodeSpec
from playhead.events.queues import Acl
from playhead.inputs.documents.loader import read_documents
from playhead.inputs.producer.decoder import read_record
from playhead.inputs.producer.errors import InvalidRecord
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.kube.convert import metadata
from playhead.kube.convert.task_groups import parse_declared_gang
from playhead.kube.manifests.loader import read_manifest_files
from playhead.kube.manifests.timing import ARRIVAL_ANNOTATION, get_arrival_time
from playhead.kube.models.core import Metadata, Pod
from playhead.replay.log_position import LogPosition, parse_duration, parse_log_position
from playhead.replay.whatif import change
from tests.inputs.corruption import QUICK_SETTINGS, iterate_entries
from tests.support.storage import (
    build_claim_object,
    build_claim_spec,
    build_claim_volumes,
    build_storage_class,
    build_volume_object,
)

NOISE = ["0", "1", "25", "9" * 25, ".", ",", " ", "-", "+", ":", "\n", "\x00", "\u0663", "\u00b2", "\u00e9"]
NAMES = st.lists(st.text("abc", min_size=1, max_size=3), unique=True, max_size=3).map(tuple)


def generate_text(*words):
    """Return a strategy for text made of `words` and NOISE in any order."""
    return st.lists(st.sampled_from(words) | st.sampled_from(NOISE), max_size=7).map("".join)


@st.composite
def generate_corrupted_json(draw, sample):
    """Return `sample` as JSON, with one value replaced."""
    data = json.loads(json.dumps(sample))
    container, key = draw(st.sampled_from(list(iterate_entries(data))))
    replacements = [None, True, -1, 0, 1.5, 2**64, 1e300, [], [[]], [{}], [None], {}, {"a": {}}, {"": 1}]
    container[key] = draw(st.sampled_from(replacements) | generate_text("Gi", "In", "/"))
    return json.dumps(data)


@QUICK_SETTINGS
@given(st.sampled_from(["cpu", "memory", "hugepages-2Mi", "pods"]), st.integers(0, 4096), st.data())
def test_amount_round_trips_through_format_and_parse(resource, count, data):
    unit = data.draw(st.sampled_from([1000, 1024, 7])) ** data.draw(st.integers(0, 6))
    amount = min(count * unit, MAX_AMOUNT)
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@QUICK_SETTINGS
@given(generate_text("m", "Ki", "Gi", "E", "e", "k", "999", "nan", "inf", "_"))
def test_quantity_is_in_range_or_rejected(text):
    with suppress(BadInput):
        assert 0 <= parse_amount("memory", text) <= MAX_AMOUNT


def parse_arrival_time(text):
    return get_arrival_time(
        read_documents(json.dumps({"metadata": {"annotations": {ARRIVAL_ANNOTATION: text}}}).encode(), "f")[0]
    )


@QUICK_SETTINGS
@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999))
def test_duration_parsers_agree_on_hours_minutes_and_seconds(hours, minutes, halves):
    text, seconds = f"{hours}h{minutes}m{halves / 2}s", hours * 3600 + minutes * 60 + halves / 2
    assert parse_go_duration(text) == parse_arrival_time(text) == parse_duration(text) == seconds
    assert parse_log_position(f"{text} ago") == LogPosition(ago=int(seconds * 1_000_000))


@pytest.mark.parametrize("text", ["", "h", "1h30", "1.2.3s", "1..s", "-1s", "1 h", "1hh", "1e3s", "s1"])
def test_invalid_duration_is_rejected(text):
    assert parse_go_duration(text) is None
    with pytest.raises(BadInput, match="expected seconds, or a duration"):
        parse_arrival_time(text)


def test_days_and_unitless_seconds_are_valid_only_in_manifests():
    assert [parse_arrival_time(text) for text in ("1d", "1.5")] == [86_400, 1.5]
    assert [parse_go_duration(text) for text in ("1d", "1.5", "0", "+2s")] == [None, None, 0, 2]


@QUICK_SETTINGS
@given(generate_text("1h", "2m", "s", "ms", "d", "\u00b5s", " days", "nan", "e"))
def test_duration_is_in_range_or_rejected(text):
    assert 0 <= (parse_go_duration(text) or 0) < 2**63 / 1e9
    assert 0 <= (parse_duration(text) or 0) < 1e16
    with suppress(BadInput):
        assert 0 <= parse_arrival_time(text) <= 10**10


@QUICK_SETTINGS
@given(
    generate_text("2027-01-31", "0001-01-01", "T", "12:00", "Z", "+23:59", "1h", " ago", "#", "event ", "an ")
)
def test_log_position_is_unambiguous_or_rejected(text):
    with suppress(BadInput):
        point = parse_log_position(text)
        assert [point.event, point.time, point.ago].count(None) >= 2


def parse_acl(text):
    file = {"partitions": [{"name": "default", "queues": [{"name": "root", "submitacl": text}]}]}
    return read_queue_file(json.dumps(file).encode(), "q").config.queues[0].submit_acl


@QUICK_SETTINGS
@given(NAMES, NAMES, generate_text("ann", "ops", "*", "\t", "$"))
def test_acl_admits_only_listed_names(users, groups, text):
    assert parse_acl(f"{','.join(users)} {','.join(groups)}") == Acl(users=users, groups=groups)
    with suppress(BadInput):
        acl = parse_acl(text)
        assert acl.everyone == ("*" in text.split())
        assert set(acl.users + acl.groups) <= set(text.replace(",", " ").split())


TERM = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
GROUP = {
    "name": "w",
    "minMember": 2,
    "minResource": {"cpu": "1"},
    "tolerations": [{"key": "k", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}
    },
}


def parse_gang_annotations(groups, parameters=""):
    annotations = {metadata.TASK_GROUPS: groups, metadata.GANG_PARAMETERS: parameters}
    return parse_declared_gang(Pod(Metadata(annotations=annotations)), "app")


@QUICK_SETTINGS
@given(generate_corrupted_json([GROUP]))
def test_task_groups_yield_gang_or_error_with_path(text):
    if (gang := parse_gang_annotations(text)) and gang.malformed:
        assert gang.malformed.startswith(f"annotation {metadata.TASK_GROUPS}[0]")
    elif gang:
        assert all(group.name and group.members > 0 for group in gang.groups)


@QUICK_SETTINGS
@given(
    st.booleans(),
    st.integers(0, 10**9),
    generate_text("gangSchedulingStyle=", "placeholderTimeoutInSeconds="),
)
def test_policy_parameters_are_parsed_or_error_names_annotation(hard, timeout, text):
    groups, style = json.dumps([GROUP]), "Hard" if hard else "Soft"
    gang = parse_gang_annotations(
        groups, f"placeholderTimeoutInSeconds={timeout} gangSchedulingStyle={style}"
    )
    assert (gang.hard, gang.timeout) == (hard, timeout)
    gang = parse_gang_annotations(groups, text)
    assert metadata.GANG_PARAMETERS in gang.malformed or (gang.groups and gang.timeout >= 0 and not gang.hard)


CONTAINERS = [{"resources": {"limits": {"cpu": 1}}, "ports": [{"hostPort": 80}]}]
TEMPLATE = {
    "spec": {"containers": CONTAINERS, "volumes": build_claim_volumes("data"), "affinity": GROUP["affinity"]}
}
OBJECTS = [
    {"kind": "Node", "metadata": {"name": "n"}, "status": {"capacity": {"cpu": 4}}},
    {
        "kind": "Namespace",
        "metadata": {"name": "a", "annotations": {metadata.QUOTA: "{}", ARRIVAL_ANNOTATION: "1m"}},
    },
    {"kind": "Pod", "metadata": {"name": "p", "uid": "u", "resourceVersion": "1"}, **TEMPLATE},
    {
        "kind": "StatefulSet",
        "metadata": {"name": "s"},
        "spec": {"template": TEMPLATE, "volumeClaimTemplates": [{"spec": build_claim_spec("fast")}]},
    },
    {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"minMember": 2, "minResources": {"cpu": 2}},
    },
    {"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": {"minAvailable": 1, "selector": {}}},
    build_storage_class("fast", mode="Immediate"),
    build_claim_object("data", "fast"),
    build_volume_object("pv", "fast", "a"),
]


def test_uncorrupted_sample_manifests_are_accepted():
    assert len(read_manifest_files([(json.dumps(OBJECTS).encode(), "f")])) == len(OBJECTS) + 1  # a claim


@pytest.mark.slow
@settings(QUICK_SETTINGS, max_examples=300)
@given(generate_corrupted_json(OBJECTS))
def test_corrupted_manifests_load_in_time_order_or_error_has_line(text):
    try:
        times = [step.at for step in read_manifest_files([(text.encode(), "f")])]
    except BadInput as error:
        message = str(error)
    else:
        assert times == sorted(times)
        return
    assert message.startswith("f, line 1: [")


POD_OPTIONS = {"requests": {"cpu": "1"}, "labels": {"a": "b"}, "affinity": [[{"key": "k", "values": ["1"]}]]}
SUBMITTED = {
    "type": "PodSubmitted",
    "pod": "p",
    "gang": {"task_groups": [{"name": "w", "members": 2, **POD_OPTIONS}], "min_resources": {}, "timeout": 5},
    **POD_OPTIONS,
}


@QUICK_SETTINGS
@given(generate_corrupted_json(SUBMITTED))
def test_producer_record_round_trips_or_error_names_field(text):
    try:
        decoded = read_record(text.encode())
    except InvalidRecord as error:
        field = error.field
    else:
        assert read_record(encode_record(decoded.event)) == decoded
        return
    assert field.startswith(tuple(SUBMITTED))
    assert "[...]" not in field or '{"": 1}' in text  # only a non-identifier key is omitted


@QUICK_SETTINGS
@given(
    generate_text("b:9092", "[::1]:1", "@", "?"),
    generate_text("b:9092", "b:9092,"),
    generate_text("log", ".inbox", "/"),
)
def test_kafka_location_has_brokers_and_topic_or_is_rejected(first, second, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "KafkaLog", lambda servers, name, create: (servers, name))  # nothing connects
        assert open_log("kafka://a:1, b:2/log") == (["a:1", "b:2"], "log")
        for location in (f"kafka://{first}/log", f"kafka://{second}/log", f"kafka://b:9092/{name}"):
            with suppress(BadInput):
                servers, topic = open_log(location)
                assert all(0 < int(server.rpartition(":")[2]) < 65536 for server in servers)
                assert topic.isascii() and topic[0].isalnum() and not topic.endswith(".inbox")


@QUICK_SETTINGS
@given(
    st.sampled_from(["localhost", "127.0.0.1", "[::1]"]),
    st.integers(1, 65535),
    generate_text("h", ":80", "["),
)
def test_listen_address_has_host_and_port_or_is_rejected(host, port, text):
    assert parse_address(None, None, f"{host}:{port}") == (host.strip("[]"), port)
    with suppress(click.BadParameter):
        host, port = parse_address(None, None, text)
        assert host and 0 < port < 65536


@pytest.mark.parametrize("text", ["http://localhost:9080", "::1"])
def test_listen_address_rejects_url_and_unbracketed_ipv6(text):
    with pytest.raises(click.BadParameter, match="is not HOST:PORT"):
        parse_address(None, None, text)


@QUICK_SETTINGS
@given(st.integers(1, 3), generate_text("cpu=2", "mem=1Gi", "label:a=b", "label:", "=", "n1", "gpu"))
def test_add_nodes_adds_requested_count_or_is_rejected(node_count, text):
    existing = {"n1": NodeSpec({"cpu": 1000})}
    for accepted_text, capacity in (("n1", {"cpu": 1000}), ("cpu=2,label:a=b", {"cpu": 2000})):
        added = {}
        change._add_nodes(f"{node_count}:{accepted_text}", existing, added)
        assert [spec.capacity for spec in added.values()] == [capacity] * node_count
    added = {}
    with suppress(BadInput):
        change._add_nodes(f"{node_count}:{text}", existing, added)
        assert len(added) == node_count
    assert all(spec.capacity and min(spec.capacity.values()) >= 0 for spec in added.values())
