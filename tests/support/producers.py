"""Producer records, a minimal leader loop, and the command line."""

import json

from click.testing import CliRunner

from playhead.cli.main import main
from playhead.eventlog.factory import open_log
from playhead.eventlog.recovery import rebuild_state
from playhead.events.codec import decode_record
from playhead.scheduling.inbox import apply_inbox_records
from playhead.scheduling.scheduler import Scheduler
from tests.support.scheduler_harness import START


def build_record(kind, **fields):
    return json.dumps({"type": kind, **fields}).encode()


def build_node_added(name="n1", cpu=4, **fields):
    return build_record("NodeAdded", node=name, capacity={"cpu": cpu}, **fields)


def build_pod_submitted(name, cpu=1, **fields):
    return build_record("PodSubmitted", pod=name, requests={"cpu": cpu}, **fields)


def write_lines(path, *records):
    path.write_bytes(b"\n".join(records) + b"\n")
    return path


def drain_inbox(location, batch=1000, commits=None):
    """Run one leader term that drains the inbox. After `commits` appends, stop before storing the next."""
    with open_log(str(location), create=True) as log:
        log.acquire_writer_epoch()
        scheduler = Scheduler(cluster := rebuild_state(log))
        log.append_commits(scheduler.start_term(START, "test", "producers"))
        while records := log.inbox.read_records(cluster.inbox_position, batch, 0):
            scheduler.begin_cycle(START)
            apply_inbox_records(scheduler, records)
            decided_commits = scheduler.finish_cycle()
            if commits == 0:
                return
            commits = commits and commits - 1
            log.append_commits(decided_commits)


def send_records(location, *records):
    with open_log(str(location), create=True) as log:
        log.inbox.send_records(records)


def store_log(harness, directory):
    """Write the records of `harness` to a new log in `directory`, and return its location."""
    location = str(directory / "log.db")
    with open_log(location, create=True) as log:
        log.acquire_writer_epoch()
        log.append_commits([decode_record(record) for record in harness.records])
    return location


def run_cli(*arguments, stdin=None, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "-o", "json", **options).stdout)
