from types import SimpleNamespace

from playhead.events.codec import encode_record
from playhead.events.commit import FORMAT, STREAM, Commit
from playhead.projections.history import blocks
from tests.events.examples import EXAMPLES


def build_block(event):
    record = encode_record(Commit(FORMAT, STREAM, 1, 1, 0, 1, False, [event]))
    (block,) = blocks.build_complete_blocks(SimpleNamespace(read_raw_records=lambda after: [record]), 0)
    return block


def test_every_event_is_indexed_by_its_pod_and_application(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_EVENTS", 1)
    for event, subjects in EXAMPLES:
        block = build_block(event)
        assert block.contains_any_key({blocks.get_pod_key("p")}) == bool(subjects.pod), event
        assert block.contains_any_key({blocks.get_app_key("a")}) == bool(subjects.app), event
