"""The previous release, extracted from this repository's history."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

from tests.support.services import skip_unavailable

RELEASE_COMMIT = "e0d168a"


def extract_release(directory):
    """Return the environment in which `python -m playhead.cli` runs the release."""
    command = ["git", "archive", "--prefix=playhead/", RELEASE_COMMIT, ":!typings", ":!tests"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        skip_unavailable(f"commit {RELEASE_COMMIT} is not in this checkout: {archive.stderr.decode()}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    # A regular package takes precedence over the checkout's namespace package.
    Path(directory, "playhead", "__init__.py").touch()
    return os.environ | {"PYTHONPATH": str(directory)}
