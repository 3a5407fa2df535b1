"""A queue file's text as the log records it, with YuniKorn's checksum."""

from hashlib import sha256

import msgspec

from playhead.common.encoding import strip_bom
from playhead.events.queues import QueueFileSource
from playhead.inputs.documents.loader import is_json

MAX_SOURCE_BYTES = 3_500_000  # JSON-encoded; with MAX_CONFIG_BYTES it must fit one record
_CHECKSUM_KEY = b"checksum: "
_CHECKSUM_LENGTH = 64


def build_source(text: bytes, filename: str) -> QueueFileSource:
    """`text` is UTF-8. Above MAX_SOURCE_BYTES only its checksum is kept."""
    decoded, content = text.decode(), strip_bom(text)
    if is_json(content) and not is_json(content, filename):
        decoded = f"---\n{content.decode()}"  # the log has no filename to say that this is YAML
    fits = len(msgspec.json.encode(decoded)) <= MAX_SOURCE_BYTES
    return QueueFileSource(compute_checksum(text), decoded if fits else "")


def compute_checksum(text: bytes) -> str:
    """As in YuniKorn 1.9: the SHA-256 of `text` without its checksum entry, in upper-case hex."""
    _, key, rest = text.partition(_CHECKSUM_KEY)
    if key:
        value = rest.partition(key)[0].rstrip(b"\n")[:_CHECKSUM_LENGTH]
        text = text.replace(key + value, b"")
    return sha256(text).hexdigest().upper()
