import base64
import gzip
import json
import textwrap
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.common.errors import BadInput
from playhead.events.queues import BUILT_IN_CONFIG, Acl, Policy
from playhead.inputs.documents.loader import read_documents
from playhead.inputs.queue_config.loader import ConfigMapData, read_config_maps, read_queue_file
from tests.inputs.corruption import QUICK_SETTINGS, iterate_entries
from tests.support.producers import build_node_added, build_pod_submitted, run_cli, run_cli_json, write_lines

FULL_QUEUE_FILE = """\
partitions:
  - name: default
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 4}}
    placementrules:
      - {name: Provided, filter: {type: deny, users: ["^bot-"]}}
      - {name: user, create: true, parent: {name: fixed, value: people}}
    limits: [{users: [sue], maxapplications: 3, maxresources: {memory: 1.5Gi}}]
    queues:
      - name: root
        submitacl: "*"
        properties: {application.sort.policy: fair, priority.offset: 5, preemption.delay: 1m30s}
        queues:
          - name: Batch
            resources: {max: {vcore: 2}, guaranteed: {vcore: 500m}}
          - {name: people, parent: true, childtemplate: {maxapplications: 2}}
"""


def load_queue_text(text):
    return read_queue_file(text.encode(), "q.yaml")


def build_partition(queues, extra_fields=""):
    return f"partitions: [{{queues: [{{name: root, submitacl: '*', queues: [{queues}]}}], {extra_fields}}}]"


def build_config_map(text, name="yunikorn-configs"):
    body = textwrap.indent(text, "    ")
    return f"kind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  queues.yaml: |\n{body}"


def test_queue_file_yields_quotas_policies_and_rules():
    config, warnings, _ = load_queue_text(FULL_QUEUE_FILE)
    root, batch, people = config.queues
    assert (warnings, config.node_order, config.node_weights) == ([], "binpacking", {"cpu": 4})
    assert (batch.path, batch.quota.max, batch.quota.guaranteed) == (
        "root.batch",
        {"cpu": 2000},
        {"cpu": 500},
    )
    assert (root.policy.priority_offset, batch.policy) == (5, Policy("fair", preemption_delay=90))
    assert (root.limits[0].max, people.template.policy) == ({"memory": 3 << 29}, Policy())
    assert config.rules[0].filter.user_pattern == "^bot-"


def test_all_input_forms_give_same_config():
    manifest = yaml.safe_load(build_config_map(FULL_QUEUE_FILE))
    compressed = {"queues.yaml.gz": base64.b64encode(gzip.compress(FULL_QUEUE_FILE.encode())).decode()}
    for text in (
        build_config_map(FULL_QUEUE_FILE)
        + "---\n"
        + build_config_map(build_partition(""), "yunikorn-defaults"),
        json.dumps({"kind": "List", "items": [manifest]}),
        yaml.dump(manifest["data"]),
        yaml.dump(manifest | {"data": {"queues.yaml": "bad"}, "binaryData": compressed}),
        "\ufeffchecksum: ABC\r\n" + FULL_QUEUE_FILE.replace("\n", "\r\n"),
    ):
        assert load_queue_text(text)[:2] == load_queue_text(FULL_QUEUE_FILE)[:2]  # the source text may differ


@pytest.mark.parametrize(("wrap", "line"), [(str, 10), (build_config_map, 14)])
def test_unknown_key_error_has_file_line_and_closest_key(wrap, line):
    with pytest.raises(BadInput, match=rf"q.yaml, line {line}: .*submitACL: .*did you mean submitacl"):
        load_queue_text(wrap(FULL_QUEUE_FILE.replace("submitacl", "submitACL")))


def test_live_config_maps_merge():
    defaults = {"yunikorn-defaults": ConfigMapData({"service.policyGroup": "x", "x.yaml": FULL_QUEUE_FILE})}
    assert read_config_maps(defaults) == load_queue_text(FULL_QUEUE_FILE)
    emptied = defaults | {"yunikorn-configs": ConfigMapData({"x.yaml": ""})}
    assert read_config_maps(emptied).config == read_config_maps({}).config == BUILT_IN_CONFIG
    for compressed, cause in ((gzip.compress(b" " * 2**24), "larger than"), (b"junk", "not a valid gzip")):
        with pytest.raises(BadInput, match=cause):
            read_config_maps({"yunikorn-configs": ConfigMapData({}, {"queues.yaml.gz": compressed})})


@pytest.mark.parametrize(
    ("queues", "extra_fields", "cause"),
    [
        ("{name: a}, {name: A}", "", "already a queue"),
        ("{name: a.b}", "", "not a queue name"),
        ("{name: '@recovery@'}", "", "reserved"),
        ("{name: a, properties: {application.sort.policy: lifo}}", "", "application.sort.policy: no such"),
        ("", "nodesortpolicy: {type: best}", "nodesortpolicy.type: expected"),
        ("{name: a, resources: {max: {memory: 500m}}}", "", "only vcore"),
        ("{name: a, resources: {max: {vcore: 1}, guaranteed: {vcore: 2}}}", "", "own max"),
        ("{name: a, submitacl: a b c}", "", "one space"),
        ("{name: a, limits: [{groups: ['*'], maxapplications: 1}]}", "", "named group before"),
        (
            "{name: a, limits: [{users: [u], maxapplications: 5}]}",
            "limits: [{users: ['*'], maxapplications: 1}]",
            "at most 1",
        ),
        ("", "placementrules: [{name: recovery}]", "no such rule"),
        ("", "placementrules: [{name: producer}]", "no such rule"),
        ("", "placementrules: [{name: fixed, value: nope}]", "does not exist"),
        ("{name: a}", "placementrules: [{name: user, parent: {name: fixed, value: a}}]", "is a leaf"),
        ("", "placementrules: [{name: user, filter: {users: ['(?=a)']}}]", "Go's syntax"),
        pytest.param("{name: a}," * 10_001, "", "10,000 queues", id="many"),
    ],
)
def test_invalid_queue_file_is_rejected_with_cause(queues, extra_fields, cause):
    with pytest.raises(BadInput, match=f"q.yaml, line 1: .*{cause}"):
        load_queue_text(build_partition(queues, extra_fields))


def test_settings_ignored_by_yunikorn_apply_with_warnings():
    child = "{name: b, resources: {max: {vcore: 2}}, properties: {preemption.delay: soon}}"
    config, warnings, _ = load_queue_text(
        build_partition(
            f"{{name: a, adminacl: ' system:masters', resources: {{max: {{cpu: 1}}}}, queues: [{child}]}}"
        )
    )
    _, a, b = config.queues
    assert (a.quota.max, a.admin_acl, b.policy) == ({"cpu": 1000}, Acl(groups=("system:masters",)), Policy())
    for cause, warning in zip(
        ("read as vcore", "is admitted", "default applies", "more than 1"), warnings, strict=True
    ):
        assert cause in warning


def test_user_limit_constrains_descendants_but_not_siblings():
    def build_limited_queue(name, max_applications, children=""):
        limit = f"{{users: [u], maxapplications: {max_applications}}}"
        return f"{{name: {name}, limits: [{limit}], queues: [{children}]}}"

    assert (
        load_queue_text(
            build_partition(f"{build_limited_queue('a', 1)}, {build_limited_queue('b', 5)}")
        ).warnings
        == []
    )
    with pytest.raises(BadInput, match="at most 3"):
        load_queue_text(
            build_partition(
                build_limited_queue("a", 5, build_limited_queue("b", 3, build_limited_queue("c", 4)))
            )
        )


def test_warnings_with_same_cause_are_merged():
    config, warnings, _ = load_queue_text(
        build_partition(",".join(f"{{name: q{n}, resources: {{max: {{cpu: 1}}}}}}" for n in range(1000)))
    )
    assert (len(config.queues), len(warnings)) == (1001, 1)


WORDS = st.sampled_from(
    ["root", "fixed", "tag", "*", "", "name", "queues", "vcore", "data", "kind", "9" * 30, "("]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(QUICK_SETTINGS, max_examples=300)
@given(
    st.sampled_from([FULL_QUEUE_FILE, FULL_QUEUE_FILE, build_config_map(FULL_QUEUE_FILE)]),
    st.integers(0, 999),
    VALUES,
    st.binary(max_size=3),
)
def test_corrupted_queue_file_loads_or_raises_bad_input(text, index, value, noise):
    data = yaml.load(text, yaml.CSafeLoader)
    entries = list(iterate_entries(data))
    container, key = entries[index % len(entries)]
    container[key] = value
    for corrupted in (json.dumps(data).encode(), text.encode()[:index] + noise + text.encode()[index + 1 :]):
        with suppress(BadInput):
            assert read_queue_file(corrupted, "q.yaml").config.queues[0].path == "root"


def test_commands_accept_queue_file(tmp_path):
    queues, log = tmp_path / "q.yaml", tmp_path / "log.db"
    queues.write_text(FULL_QUEUE_FILE.replace("{vcore: 2}", "{cpu: 2}"))
    result = run_cli("config", "check", queues)
    assert "root.batch" in result.stdout
    assert "line 14" in result.stderr
    assert run_cli_json("config", "check", queues)["config"]["queues"][1]["policy"]["priority_offset"] == 0
    pods = (build_pod_submitted(name, 2, app=name, queue="batch") for name in "ab")
    workload = write_lines(tmp_path / "work.jsonl", build_node_added(), *pods)
    summary = run_cli_json("simulate", workload, "--queues", queues, "--log", log)
    assert (summary["running"], summary["waiting"]) == (1, 1)
    assert "line 1" in run_cli("config", "check", "-", stdin="partition: []", status=1).stderr


@pytest.mark.parametrize("bom", ["", "\ufeff"])
def test_recorded_text_parses_without_its_filename(bom):
    source = load_queue_text(bom + '{"partitions": [{"queues": [{"name": batch}]}]} # flow style').source
    (document,) = read_documents(source.text.encode(), "log")
    assert document.data == {"partitions": [{"queues": [{"name": "batch"}]}]}
