"""A digest of each record that a producer has sent, to detect a different event with the same `seq`."""

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator

from playhead.events.cluster import DIGEST_BYTES, DigestRun

# A restarted producer counts from its first number and a retry repeats its last, so both ends are kept.
MAX_DIGESTS_PER_END = 32_768
MAX_RUNS_PER_END = 128
MAX_TOTAL_BYTES = 4 * 1024 * 1024
_RUN_OVERHEAD_BYTES = 64


class RecordDigests:
    def __init__(self) -> None:
        self.by_producer: dict[str, list[DigestRun]] = {}  # in the order of `Cluster.producers`
        self._total_bytes = 0

    def get_digest(self, producer: str, seq: int) -> bytes:
        """Return empty bytes if no digest is retained for `seq`."""
        runs = self.by_producer.get(producer, ())
        if not (index := bisect_right(runs, seq, key=lambda run: run[0])):
            return b""
        first_seq, digests = runs[index - 1]
        start = (seq - first_seq) * DIGEST_BYTES
        return digests[start : start + DIGEST_BYTES]

    def add_runs(self, producer: str, runs: Iterable[DigestRun]) -> None:
        """`runs` must not overlap any retained run of `producer`."""
        if merged := _drop_middle(merge_runs([*self._pop_runs(producer), *runs])):
            self.by_producer[producer] = merged
            self._total_bytes += _count_bytes(merged)

    def evict_producers(self, known_producers: Container[str]) -> None:
        """Evict the oldest producer while it is not in `known_producers` or MAX_TOTAL_BYTES is exceeded."""
        while self.by_producer:
            oldest = next(iter(self.by_producer))
            if oldest in known_producers and self._total_bytes <= MAX_TOTAL_BYTES:
                return
            self._pop_runs(oldest)

    def _pop_runs(self, producer: str) -> list[DigestRun]:
        runs = self.by_producer.pop(producer, [])
        self._total_bytes -= _count_bytes(runs)
        return runs


def merge_runs(runs: Iterable[DigestRun]) -> list[DigestRun]:
    """Sort `runs`, and join those with consecutive numbers."""
    groups: list[tuple[int, list[bytes]]] = []
    next_seq = None
    for first_seq, digests in sorted(runs):
        if first_seq != next_seq:
            groups.append((first_seq, []))
        groups[-1][1].append(digests)
        next_seq = first_seq + len(digests) // DIGEST_BYTES
    return [(first_seq, b"".join(parts)) for first_seq, parts in groups]


def _count_bytes(runs: list[DigestRun]) -> int:
    return sum(len(digests) + _RUN_OVERHEAD_BYTES for _, digests in runs)


def _drop_middle(runs: list[DigestRun]) -> list[DigestRun]:
    del runs[MAX_RUNS_PER_END:-MAX_RUNS_PER_END]
    count = sum(len(digests) for _, digests in runs) // DIGEST_BYTES
    if count <= 2 * MAX_DIGESTS_PER_END:
        return runs
    return [
        *_slice_runs(runs, 0, MAX_DIGESTS_PER_END),
        *_slice_runs(runs, count - MAX_DIGESTS_PER_END, count),
    ]


def _slice_runs(runs: list[DigestRun], start: int, stop: int) -> Iterator[DigestRun]:
    """The digests from index `start` to `stop`, counted through all of `runs`."""
    for first_seq, digests in runs:
        if part := digests[start * DIGEST_BYTES : stop * DIGEST_BYTES]:
            yield first_seq + start, part
        count = len(digests) // DIGEST_BYTES
        start, stop = max(start - count, 0), max(stop - count, 0)
