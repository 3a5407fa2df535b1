import subprocess
import sys

import pytest

from playhead.common.errors import BadInput
from playhead.eventlog.factory import open_log


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("kafka://me:hunter2@127.0.0.1:1/log", "takes no credentials"),
        ("kafka://me:hunter2/x@127.0.0.1:1/log", "takes no credentials"),
        ("kafka://127.0.0.1:1/log?password=hunter2", "takes no credentials"),
        ("postgres://me:hunter2@127.0.0.1:1/log", "path of a file, or kafka://"),
        ("kafka:/127.0.0.1:1/log", "path of a file, or kafka://"),
        ("kafka://127.0.0.1/log", "a host and a port"),
        ("kafka://127.0.0.1:99999/log", "a host and a port"),
        ("kafka://127.0.0.1:1", "the NAME"),
        ("kafka://127.0.0.1:1/a/b", "the NAME"),
        ("kafka://127.0.0.1:1/log.inbox", "does not end in .inbox"),
    ],
)
def test_invalid_location_is_rejected_without_echoing_password(location, message):
    with pytest.raises(BadInput, match=message) as caught:
        open_log(location, create=True)
    assert "hunter2" not in str(caught.value)


def test_sqlite_log_does_not_import_kafka(tmp_path):
    program = (
        "import sys; from playhead.eventlog.factory import open_log; "
        "open_log(sys.argv[1], create=True).close(); assert 'kafka' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "log.db"], check=True)
