import json
from io import BytesIO
from pathlib import Path

import jsonschema
import pytest

from playhead.common.errors import BadInput
from playhead.inputs.producer.decoder import build_json_schema, read_lines, read_record
from playhead.inputs.producer.errors import InvalidRecord
from tests.support.producers import build_node_added, build_pod_submitted, build_record, run_cli

ROOT = Path(__file__).parents[3]
INVALID_RECORDS = [
    (b"", "", "not valid JSON"),
    (b'["SECRET"]', "", "not a JSON object"),
    (b'{"type": "PodFinished", "pod": "SECRET\xff"}', "", "UTF-8"),
    (b'{"type": "PodFinished", "pod": "SECRET\\ud800"}', "", "not valid JSON"),
    (b'{"a":' + b"[" * 100_000, "", "nested too deeply"),
    (build_record("PodFinished", pod="SECRET" * 50_000), "", "longer than 256 KiB"),
    (b'{"pod": "SECRET"}', "type", "required"),
    (build_record("SECRET"), "type", "known are NodeAdded"),
    (build_record("PodSubmited"), "type", "did you mean PodSubmitted?"),
    (build_record("NodeAdded", node="SECRET"), "capacity", "required"),
    (build_pod_submitted("a", qeue="SECRET"), "qeue", "did you mean queue?"),
    (build_pod_submitted("a", **{"x - at `$.SECRET": 1}), "x", "unknown field"),
    (build_pod_submitted("a", tolerations=[{"kye": "SECRET"}]), "tolerations[0].kye", "did you mean key?"),
    (build_pod_submitted("a", tolerations=[{"value": "SECRET"}]), "tolerations[0].key", "required"),
    (build_pod_submitted("a", affinity=[[{"key": "SECRET"}]]), "affinity[0][0].values", "at least one"),
    *(
        (
            build_pod_submitted("a", affinity=[[{"key": "k", "operator": "Lt", "values": [bound]}]]),
            "affinity[0][0].values",
            "a whole number that fits 64 bits",
        )
        for bound in ("9" * 20, "\u0663")  # no node would ever match
    ),
    (build_pod_submitted("a", cpu="SECRET"), "requests.cpu", "not a quantity"),
    (build_pod_submitted("a", cpu="-1"), "requests.cpu", "negative"),
    (build_pod_submitted("a", cpu="1e99"), "requests.cpu", "too large"),
    (build_pod_submitted("a", priority=2**31), "priority", "<= 2147483647"),
    (build_pod_submitted("a", at=-1), "at", ">= 0"),
    (build_pod_submitted("a", seq=1), "producer", "must be given together"),
    (build_pod_submitted("a", queue="a." * 40), "queue", "32 levels"),
    (build_pod_submitted("SECRET/a"), "pod", "slash"),
    (build_pod_submitted("SECRET" * 50), "pod", "<= 253"),
    (build_pod_submitted("a", labels={"a": "SECRET", "tier": 1}), "labels.tier", "expected string, got int"),
    (build_pod_submitted("a", labels={"a SECRET": 1}), "labels[...]", "expected string"),
    (
        build_record("NodeChanged", node="n", capacity={"cpu": 1, "memory": None}),
        "capacity.memory",
        "got null",
    ),
    (
        build_pod_submitted(
            "a", gang={"task_groups": [{"name": "g", "members": 1, "requests": {"cpu": -1}}]}
        ),
        "gang.task_groups[0].requests.cpu",
        ">= 0",
    ),
    (b'{"type": "PodSubmitted", "labels": {"a": 1}, "labels": 2}', "labels[...]", "expected string"),
    (build_node_added(taints=[{"key": "a", "effect": "SECRET"}]), "taints[0].effect", "NoSchedule"),
    (build_record("NodeChanged", node="n", capacity={"cpu": "SECRET"}), "capacity.cpu", "not a quantity"),
]


@pytest.mark.parametrize(("data", "field", "cause"), INVALID_RECORDS, ids=range(len(INVALID_RECORDS)))
def test_record_error_names_field_and_cause_but_no_value(data, field, cause):
    with pytest.raises(InvalidRecord) as caught:
        read_record(data)
    assert caught.value.field == field
    assert cause in caught.value.cause
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("cpu", ["500m", "0.5", 0.5])
def test_quantities_are_strings_or_numbers(cpu):
    assert read_record(build_pod_submitted("a", cpu)).observation.shape.requests == {"cpu": 500}


def test_read_lines_ignores_bom_crlf_and_blank_lines():
    lines = [build_node_added(), build_pod_submitted("a")]
    saved = b"\xef\xbb\xbf" + b"\r\n \r\n".join(lines)
    assert list(read_lines(BytesIO(saved), "f")) == [(1, read_record(lines[0])), (3, read_record(lines[1]))]
    with pytest.raises(BadInput, match=r"f, line 4: requests\.cpu: not a quantity"):
        list(read_lines(BytesIO(saved + b"\r\n" + build_pod_submitted("b", "two")), "f"))


def test_published_schema_is_current_and_accepts_demo_events():
    assert (ROOT / "docs/producer-events.schema.json").read_text() == run_cli("schema").stdout
    validator = jsonschema.Draft202012Validator(build_json_schema())
    validator.check_schema(build_json_schema())
    for line in (ROOT / "replay/data/demo.jsonl").read_text().splitlines():
        validator.validate(json.loads(line))
    assert not validator.is_valid(json.loads(build_pod_submitted("a", qeue="x")))
