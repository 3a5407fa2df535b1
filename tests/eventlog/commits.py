from playhead.events.commit import FORMAT, STREAM, Commit
from playhead.events.nodes import NodeRemoved


def build_commit(version, text="n", *, more=False):
    return Commit(FORMAT, STREAM, version, 1, 0, version, more, [NodeRemoved(text)])


def build_commits(first, last):
    return [build_commit(version) for version in range(first, last + 1)]
