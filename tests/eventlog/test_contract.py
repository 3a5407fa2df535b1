"""The contract that every store implements."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from playhead.common.errors import BadInput, PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.log import MAX_STORED_BYTES, AppendFailed
from tests.eventlog.commits import build_commit, build_commits


@pytest.fixture
def log(any_log, open_test_log):
    return open_test_log(any_log, writer=True)


def test_open_log_fails_and_creates_nothing_if_log_is_missing(any_log):
    for _ in range(2):
        with pytest.raises(PlayheadError, match="there is no log at"):
            open_log(any_log)


def test_new_log_is_empty(log):
    assert (log.read_last_version(), list(log.read_commits()), log.inbox.read_records(0, 10, 0)) == (
        0,
        [],
        [],
    )


def test_append_is_immediately_visible_to_other_connection(log, open_test_log):
    reader = open_test_log(log.location)
    for version in range(1, 30):
        log.append_commits([build_commit(version)])
        assert list(reader.read_commits(version - 1)) == [build_commit(version)]
        assert reader.read_last_version() == log.read_last_version() == version


def test_read_commits_starts_after_given_version(log, open_test_log):
    for first, last in [(1, 1), (2, 300), (301, 302), (303, 303), (304, 700)]:
        log.append_commits(build_commits(first, last))
    reader = open_test_log(log.location)
    for after in [300, 0, 699, 1, 302, 700, 150, 301, 9999, 303]:
        assert list(reader.read_commits(after)) == build_commits(after + 1, 700)


def test_interleaved_reads_stop_at_initial_last_version(log):
    log.append_commits(build_commits(1, 600))
    first_iterator, second_iterator = log.read_commits(), log.read_commits(10)
    assert (next(first_iterator), next(second_iterator)) == (build_commit(1), build_commit(11))
    log.append_commits([build_commit(601)])
    assert (list(first_iterator), list(second_iterator)) == (build_commits(2, 600), build_commits(12, 600))


def test_large_records_round_trip(log, open_test_log):
    generate_bytes = random.Random(0).randbytes
    parts = [build_commit(v, generate_bytes(440_000).hex(), more=True) for v in (1, 2, 3)]
    parts.append(build_commit(4, generate_bytes(2_500_000).hex()))
    log.append_commits(parts)
    assert list(open_test_log(log.location).read_commits()) == parts


def test_oversized_record_rejects_whole_batch(log):
    with pytest.raises(BadInput, match="over the limit"):
        log.append_commits([build_commit(1), build_commit(2, "x" * MAX_STORED_BYTES)])
    with pytest.raises(BadInput, match="over the limit"):
        log.inbox.send_records([b"small", bytes(MAX_STORED_BYTES + 1)])
    assert (log.read_last_version(), log.inbox.read_records(0, 10, 0)) == (0, [])


@pytest.mark.parametrize("first", [2, 4])
def test_duplicate_or_skipped_version_rejects_whole_batch(log, first):
    log.append_commits(build_commits(1, 2))
    with pytest.raises(AppendFailed, match="cannot follow record 2"):
        log.append_commits(build_commits(first, 6))
    assert list(log.read_commits()) == build_commits(1, 2)


def test_incomplete_commit_is_rejected(log):
    for incomplete in ([build_commit(1), build_commit(2, more=True)], [build_commit(1), build_commit(3)]):
        with pytest.raises(ValueError, match="consecutive versions"):
            log.append_commits(incomplete)
    assert log.read_last_version() == 0


def test_new_writer_epoch_fences_previous_writer(log, open_test_log):
    log.append_commits([build_commit(1)])
    successor = open_test_log(log.location, writer=True)
    assert successor.read_last_version() == 1
    for _ in range(2):
        with pytest.raises(AppendFailed, match="fenced"):
            log.append_commits([build_commit(2, "stale")])
    successor.append_commits([build_commit(2)])
    log.acquire_writer_epoch()
    log.append_commits([build_commit(3)])
    with pytest.raises(AppendFailed):
        successor.append_commits([build_commit(3, "stale")])
    assert list(successor.read_commits()) == build_commits(1, 3)


def test_readers_and_producers_do_not_fence_writer(log):
    log.append_commits([build_commit(1)])
    with open_log(log.location, create=True) as other:
        assert list(other.read_commits()) == [build_commit(1)]
        other.inbox.send_records([b"{}"])
    log.append_commits([build_commit(2)])
    assert log.read_last_version() == 2


def test_subscription_wakes_after_append(log, open_test_log):
    subscription = open_test_log(log.location).subscribe_to_commits(after=0)
    assert subscription.poll_commits(0.05) == []
    with ThreadPoolExecutor() as executor:
        for version in (1, 2, 3):
            future = executor.submit(subscription.poll_commits, 60)
            log.append_commits([build_commit(version)])
            assert future.result(30) == [[build_commit(version)]]


def test_subscription_returns_whole_commits_in_bounded_batches(log, open_test_log, monkeypatch):
    monkeypatch.setattr("playhead.eventlog.commit_subscription.MAX_POLL_EVENTS", 2)
    split_commit = [build_commit(3, more=True), build_commit(4, more=True), build_commit(5)]
    log.append_commits([*build_commits(1, 2), *split_commit, build_commit(6)])
    subscription = open_test_log(log.location).subscribe_to_commits(after=1)
    assert subscription.poll_commits(0) == [[build_commit(2)], split_commit]
    assert subscription.poll_commits(0) == [[build_commit(6)]]
    assert subscription.poll_commits(0.05) == []


def test_inbox_reads_are_ordered_and_repeatable(log, open_test_log):
    sent = [b"a", b"", b"\xff", b"d"]
    open_test_log(log.location).inbox.send_records(sent)
    first = log.inbox.read_records(0, 3, 0)
    rest = log.inbox.read_records(first[-1][0] + 1, 3, 0)
    assert ([r for _, r in first], [r for _, r in rest]) == (sent[:3], sent[3:])
    assert log.inbox.read_records(rest[-1][0] + 1, 3, 0.02) == []
    assert log.inbox.read_records(first[1][0], 10, 0) == first[1:] + rest


def test_concurrent_producers_and_writer_lose_no_records(log, open_test_log):
    def send_records(name, inbox):
        for index in range(30):
            inbox.send_records([b"%s%d" % (name, index)])

    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(send_records, name, open_test_log(log.location).inbox) for name in (b"a", b"b")
        ]
        futures.append(executor.submit(lambda: [log.append_commits([c]) for c in build_commits(1, 30)]))
        received, position = [], 0
        while len(received) < 60:
            page = log.inbox.read_records(position, 7, 30)
            received += [record for _, record in page]
            position = page[-1][0] + 1
        for future in futures:
            future.result()
    for name in (b"a", b"b"):
        assert [r for r in received if r.startswith(name)] == [b"%s%d" % (name, n) for n in range(30)]
    assert list(log.read_commits()) == build_commits(1, 30)
