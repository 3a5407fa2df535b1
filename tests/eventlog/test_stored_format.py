"""A log that a released version stored returns the same query results, and can be continued."""

import gzip
import json
import shutil
import signal
from pathlib import Path

import msgspec
import pytest

from playhead.aggregates.checkpoint import Checkpoint, compute_state_digest
from playhead.common.errors import PlayheadError
from playhead.eventlog.recovery import rebuild_state
from playhead.events.base import SECOND
from playhead.events.cluster import FormatUpgraded
from playhead.events.codec import decode_record, encode_record
from playhead.events.commit import FORMAT, Commit
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.scheduler import Scheduler
from tests.eventlog.commits import build_commit
from tests.support.process import wait_until
from tests.support.producers import run_cli, run_cli_json
from tests.support.release import extract_release
from tests.support.scheduler_harness import make_node, make_pod

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
LOG_NAMES = ["all-events", "gangs", "pruned", "kubernetes", "simulation"]
DERIVED_TEXT_KEYS = {"message", "text"}  # their wording is not an interface


def copy_fixture(name, directory):
    return str(shutil.copy(FIXTURES / f"{name}.sqlite", directory))


def select_keys(actual, expected, ignored_keys):
    """Return `actual` without `ignored_keys`, and without the keys that `expected` does not have."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        keys = actual.keys() & expected.keys() - ignored_keys
        return {key: select_keys(actual[key], expected[key], ignored_keys) for key in keys}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [select_keys(*pair, ignored_keys) for pair in zip(actual, expected, strict=True)]
    return actual


def assert_release_results(name, location, ignored_keys=DERIVED_TEXT_KEYS):
    expected_results = json.loads(gzip.decompress((FIXTURES / f"{name}.json.gz").read_bytes()))
    expected_events = expected_results.pop("events")
    assert run_cli_json("events", "--log", location)[: len(expected_events)] == expected_events
    for command, expected in expected_results.items():
        actual = select_keys(run_cli_json(*command.split(), "--log", location), expected, ignored_keys)
        assert actual == select_keys(expected, expected, ignored_keys), command


def run_term(log, *observations):
    """Lead the log until every gang timeout has passed."""
    log.acquire_writer_epoch()
    scheduler = Scheduler(cluster := rebuild_state(log))
    log.append_commits(scheduler.start_term(cluster.now + SECOND, "test", cluster.source, cluster.identity))
    scheduler.begin_cycle(cluster.now)
    scheduler.apply_observations(observations)
    apply_inbox_records(scheduler, log.inbox.read_records(cluster.inbox_position, 100, 0))
    log.append_commits(scheduler.finish_cycle())
    end_time = cluster.now + 2000 * SECOND
    while (deadline := scheduler.get_next_deadline()) is not None and deadline < end_time:
        log.append_commits(scheduler.run_cycle(deadline))
    return cluster


@pytest.mark.parametrize("name", LOG_NAMES)
def test_format_1_log_gives_same_results_before_and_after_upgrade(tmp_path, open_test_log, name):
    location = copy_fixture(name, tmp_path)
    assert run_cli_json("verify", "--log", location)["faults"] == []
    assert_release_results(name, location)
    run_term(open_test_log(location))
    assert_release_results(name, location, DERIVED_TEXT_KEYS | {"last_event_at"})


@pytest.mark.parametrize("name", LOG_NAMES)
def test_format_1_log_takes_new_events_verifies_and_prunes(tmp_path, open_test_log, name):
    log = open_test_log(location := copy_fixture(name, tmp_path))
    format_1_count = len(list(log.read_commits()))
    queue = {"kubernetes": "root.open", "simulation": "root.batch.etl"}.get(name, "root.batch")
    cluster = run_term(
        log, make_node("new-node", cpu=9, widget=1), make_pod("new-pod", queue=queue, widget=1)
    )
    assert cluster.pods["new-pod"].node == "new-node"
    records = list(log.read_commits())
    assert {record.format for record in records[:format_1_count]} == {1}
    assert {record.format for record in records[format_1_count:]} == {FORMAT}
    assert records[format_1_count].events[0] == FormatUpgraded(FORMAT)
    result = run_cli_json("verify", "--log", location)
    assert (result["faults"], result["digest"]) == ([], compute_state_digest(cluster))
    pods = run_cli_json("get", "pods", "--log", location)
    assert run_cli_json("prune", "--log", location, "--keep", "0")["dropped_records"] == len(records)
    assert run_cli_json("verify", "--log", location)["faults"] == []
    assert run_cli_json("get", "pods", "--log", location) == pods
    run_term(log)
    assert not any(
        isinstance(event, FormatUpgraded) for record in log.read_commits() for event in record.events
    )


@pytest.mark.parametrize("name", ["gangs", "pruned"])
def test_format_1_inbox_records_are_applied_after_upgrade(tmp_path, open_test_log, name):
    assert run_term(open_test_log(copy_fixture(name, tmp_path))).pods["unread"].node == "unread-0"


@pytest.mark.parametrize("name", LOG_NAMES)
def test_prune_keeps_format_1(tmp_path, open_test_log, name):
    location = copy_fixture(name, tmp_path)
    run_cli("prune", "--log", location, "--keep", "0")
    assert {record.format for record in open_test_log(location).read_commits()} == {1}
    assert run_cli_json("verify", "--log", location)["faults"] == []


def test_later_format_is_rejected_with_upgrade_message():
    record = json.loads(encode_record(build_commit(1))) | {
        "format": FORMAT + 1,
        "events": [{"type": "Unknown"}],
    }
    with pytest.raises(PlayheadError, match=f"format {FORMAT + 1} .* upgrade Playhead"):
        decode_record(json.dumps(record).encode())


@pytest.mark.slow
def test_standby_of_release_stops_when_format_is_upgraded(tmp_path, monkeypatch, run_playhead):
    location = copy_fixture("gangs", tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", extract_release(tmp_path / "release")["PYTHONPATH"])
        old_leader, old_standby = run_playhead(log=location), run_playhead(log=location)
    old_standby.process.send_signal(signal.SIGSTOP)  # so that the new version wins the lease
    new_leader = run_playhead(log=location)
    assert old_leader.stop_process() == 0
    wait_until(lambda: new_leader.list_events(FormatUpgraded))
    old_standby.process.send_signal(signal.SIGCONT)
    assert old_standby.wait_for_exit() == 1
    assert "the log has format 2 and this Playhead reads 1: upgrade Playhead" in old_standby.output
    assert run_cli_json("verify", "--log", location)["faults"] == []


def find_incompatibilities(released_definitions, current_definitions, root_names):
    """List what today's schema would read differently from the released one. Class names do not matter."""
    problems, visited = [], set()

    def resolve_reference(schema, definitions):
        return definitions[schema["$ref"].rpartition("/")[2]]

    def compare_schemas(released, current, path):
        if released.get("default", ...) != current.get("default", ...) and "default" in released:
            problems.append(f"{path}: the default changed")
        if "$ref" in released and "$ref" in current:
            if (pair := (released["$ref"], current["$ref"])) not in visited:
                visited.add(pair)
                compare_schemas(
                    resolve_reference(released, released_definitions),
                    resolve_reference(current, current_definitions),
                    path,
                )
            return
        if "prefixItems" in released and "$ref" in current:  # an array_like Struct is stored as a tuple is
            current = resolve_reference(current, current_definitions)
        if released.get("type") != current.get("type") or ("$ref" in released) != ("$ref" in current):
            problems.append(f"{path}: the type changed")
            return
        missing_values = set(released.get("enum", ())) - set(current.get("enum", ()))
        problems.extend(f"{path}: {value} is no longer valid" for value in missing_values)
        new_required = set(current.get("required", ())) - set(released.get("required", ()))
        problems.extend(f"{path}: {field} is now required" for field in new_required)
        current_children = get_child_schemas(current)
        for key, child in get_child_schemas(released).items():
            if key in current_children:
                compare_schemas(child, current_children[key], f"{path}.{key}")
            else:
                problems.append(f"{path}: {key} is missing")

    for released_name, current_name in root_names.items():
        compare_schemas(released_definitions[released_name], current_definitions[current_name], released_name)
    return problems


def get_child_schemas(schema):
    if "discriminator" in schema:
        return {tag: {"$ref": target} for tag, target in schema["discriminator"]["mapping"].items()}
    children = dict(schema.get("properties", {}))
    children |= enumerate([*schema.get("anyOf", ()), *schema.get("prefixItems", ())])
    nested = (key for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict))
    return children | {key: schema[key] for key in nested}


def compare_with_format_1(edit_released=lambda definitions: None):
    released = json.loads((FIXTURES / "schema.json").read_text())
    edit_released(released)
    current = json.loads(json.dumps(msgspec.json.schema_components([Commit, Checkpoint])[1]))
    return find_incompatibilities(released, current, {"Commit": "Commit", "Checkpoint": Checkpoint.__name__})


def test_format_1_tags_fields_and_defaults_are_unchanged():
    assert compare_with_format_1() == []


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (
            lambda schema: schema["Shape"]["properties"]["may_preempt"].update(default=False),
            "default changed",
        ),
        (lambda schema: schema["SavedPod"]["properties"].update(old={}), "old is missing"),
        (lambda schema: schema["GangPhase"]["enum"].append("Old"), "Old is no longer valid"),
        (lambda schema: schema["RoomHeld"]["required"].remove("node"), "node is now required"),
        (lambda schema: schema["Claim"]["properties"]["size"].update(type="string"), "type changed"),
    ],
)
def test_schema_comparison_detects_change(edit, expected):
    (problem,) = compare_with_format_1(edit)
    assert expected in problem
