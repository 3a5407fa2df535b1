"""A reader of events that waits for its client holds one record, however large the commit is."""

import tracemalloc

from playhead.eventlog.factory import open_log
from playhead.projections.event_stream import Selection, read_entries
from tests.support.producers import build_pod_submitted, drain_inbox, send_records

POD_COUNT = 2000


def test_paused_reader_holds_a_fraction_of_a_large_commit(tmp_path, monkeypatch):
    monkeypatch.setattr("playhead.events.codec.MAX_RECORD_EVENTS", 100)
    location = str(tmp_path / "log.db")
    send_records(location, *(build_pod_submitted(f"p{index}", app="etl") for index in range(POD_COUNT)))
    drain_inbox(location, batch=POD_COUNT)
    with open_log(location) as log:
        expected_events = [event for record in log.read_commits() for event in record.events]
        batches = read_entries(log, Selection())
        entries = [*next(batches)]  # the commit that starts the term
        tracemalloc.start()
        try:
            entries += next(batches)
            paused_bytes, _ = tracemalloc.get_traced_memory()
            entries += [entry for batch in batches for entry in batch]
            total_bytes, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert paused_bytes < total_bytes / 4
    assert [(entry.number, entry.event) for entry in entries] == list(enumerate(expected_events, 1))
