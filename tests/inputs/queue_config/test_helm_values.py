"""The values files of YuniKorn's Helm chart are read as queue files."""

import json
from textwrap import indent

import pytest
import yaml

from playhead.common.errors import BadInput
from playhead.events.queues import BUILT_IN_CONFIG
from playhead.inputs.queue_config.loader import read_queue_file
from playhead.service.config.file_watch import _parse_file
from tests.support.producers import build_node_added, build_pod_submitted, run_cli, write_lines

QUEUES = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: batch
            resources: {max: {vcore: 1}}
"""
VALUES = f"""\
image: {{tag: scheduler-1.8.0}}
yunikornDefaults:
  kubernetes.qps: 500
  log.level: null
  queues.yaml: |
{indent(QUEUES, "    ")}"""
FORMS = {
    "values": VALUES,
    "crlf": VALUES.replace("\n", "\r\n"),
    "helm get values": "USER-SUPPLIED VALUES:\n" + VALUES,
    "subchart": "global: {}\nyunikorn:\n" + indent(VALUES, "  "),
    "flux": "kind: HelmRepository\n---\nkind: HelmRelease\nspec:\n  values:\n" + indent(VALUES, "    "),
    "policy group": VALUES.replace("queues.yaml: |", "service.policyGroup: east\n  east.yaml: &queues |-"),
    "deprecated key": "image: {}\nconfiguration: |\n" + indent(QUEUES, "  "),
    "over deprecated key": "configuration: 'partitions: [{queues: []}]'\n" + VALUES,
    "under config map": "yunikornDefaults: {queues.yaml: 'partitions: [{queues: []}]'}\n---\n"
    "kind: ConfigMap\nmetadata: {name: yunikorn-configs}\ndata:\n  queues.yaml: |\n" + indent(QUEUES, "    "),
}


def load_queue_text(text):
    return read_queue_file(text.encode(), "values.yaml")


@pytest.mark.parametrize("form", FORMS)
def test_values_give_queues_and_errors_give_line_in_values_file(form):
    text = FORMS[form]
    assert load_queue_text(text).config == load_queue_text(QUEUES).config
    line = text[: text.index("submitacl")].count("\n") + 1
    with pytest.raises(BadInput, match=rf"^values.yaml, line {line}: .*did you mean submitacl"):
        load_queue_text(text.replace("submitacl", "submitACL"))


def test_json_values_are_read():
    assert load_queue_text(json.dumps(yaml.safe_load(VALUES))).config == load_queue_text(QUEUES).config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALUES.replace("yaml: |", "yaml:"), r"line 5: yunikornDefaults.queues.yaml: .*put \| after"),
        ("yunikornDefaults:\n" + indent(QUEUES, "  "), "line 2: yunikornDefaults.partitions: .*queues.yaml"),
        ("a: b\nyunikornDefaults: [x]", "line 2: yunikornDefaults: expected"),
        (f"{VALUES}---\n{VALUES}", "line 16: yunikornDefaults: .*twice"),
    ],
)
def test_malformed_values_name_line_and_cause(text, message):
    with pytest.raises(BadInput, match=message):
        load_queue_text(text)


@pytest.mark.parametrize(
    "text", ["yunikornDefaults:", "yunikornDefaults: {}", "embedAdmissionController: no"]
)
def test_values_without_queues_warn_and_do_not_configure_run(text, tmp_path):
    loaded = load_queue_text(text)
    assert loaded.config == BUILT_IN_CONFIG and "queues.yaml is missing or empty" in loaded.warnings[0]
    with pytest.raises(BadInput, match="defines no queues"):
        _parse_file(tmp_path / "values.yaml", text.encode())


def test_commands_accept_values_file(tmp_path):
    values, workload, log = tmp_path / "values.yaml", tmp_path / "work.jsonl", tmp_path / "log.db"
    values.write_text(VALUES)
    write_lines(workload, build_node_added(), build_pod_submitted("p", cpu=2, queue="root.batch"))
    assert "root.batch" in run_cli("config", "check", values).stdout
    assert _parse_file(values, values.read_bytes()).config == load_queue_text(QUEUES).config
    run_cli("simulate", workload, "--queues", values, "--log", log)
    assert "root.batch is cpu 1" in run_cli("why", "p", "--log", log).stdout
    values.write_text(VALUES.replace("vcore: 1", "vcore: 2"))
    assert "1 application improved" in run_cli("whatif", "--queues", values, "--log", log).stdout
