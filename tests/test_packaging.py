"""Playhead runs when installed outside the checkout, with only the dependencies that it declares."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.process import wait_until
from tests.support.services import find_free_port, skip_unavailable

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run_command(*command, cwd):
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "PLAYHEAD_", "GIT_DIR"))
    }
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, since building leaves files behind."""
    copy = tmp_path_factory.mktemp("source") / "playhead"
    ignored_files = shutil.ignore_patterns(
        ".*", "build", "dist", "*.egg-info", "__pycache__", "*.db", "*.db-*"
    )
    shutil.copytree(ROOT, copy, symlinks=True, ignore=ignored_files)
    return copy


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    venv_directory = tmp_path_factory.mktemp("venv")
    run_command(sys.executable, "-m", "venv", venv_directory, cwd=venv_directory)
    return venv_directory / "bin"


def test_dockerfile_steps_build_a_working_entry_point(source, bin_directory, tmp_path):
    """Runs without a Docker engine. It must be the first test here, while the virtualenv is empty."""
    dockerfile = (
        (ROOT / "docker" / "Dockerfile").read_text().replace("/opt/playhead", str(bin_directory.parent))
    )
    context = tmp_path / "context"
    context.mkdir()
    for name in re.findall("^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, context / name)
    build_stage = dockerfile.split("\nFROM ")[1]
    for step in re.findall("^RUN (.+)", build_stage, re.MULTILINE):
        path = shlex.quote(str(Path(sys.executable).parent))
        run_command("sh", "-c", f"PATH={path}:$PATH PIP_COMPILE=false {step}", cwd=context)
    shutil.rmtree(context)
    instructions = dict(re.findall(r"^(\w+) (.+)", dockerfile, re.MULTILINE))
    assert int(instructions["USER"].split(":")[0]) > 0
    entry_point, port = json.loads(instructions["ENTRYPOINT"]), find_free_port()
    run_command(*entry_point, "admit", "--help", cwd=tmp_path)
    run_command(*entry_point, "emit", ROOT / "docker" / "producer.jsonl", cwd=tmp_path)
    assert "Commands:" in run_command(*entry_point, *json.loads(instructions["CMD"]), cwd=tmp_path)
    command = ["run", f"--listen=127.0.0.1:{port}"]
    with subprocess.Popen([*entry_point, *command], cwd=tmp_path) as scheduler:

        def list_allocated_pods():
            assert scheduler.poll() is None
            pods = json.loads(run_command(*entry_point, "get", "pods", "-o", "json", cwd=tmp_path))
            return {pod["name"] for pod in pods if pod["node"]}

        try:
            assert wait_until(list_allocated_pods) == {"etl-0", "etl-1"}
        finally:
            scheduler.terminate()
    assert scheduler.returncode == 0


def build_wheel(source, directory):
    run_command(
        sys.executable, "-m", "build", "--outdir", directory, source, cwd=directory
    )  # builds an sdist first
    return next(directory.glob("*.whl"))


def create_git_repository(source, directory):
    if not shutil.which("git"):
        skip_unavailable("installing from a git URL needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run_command("git", *identity, *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [build_wheel, create_git_repository])
def test_demo_runs_from_installed_package(package, source, bin_directory, tmp_path):
    pip = bin_directory / "pip"
    run_command(pip, "uninstall", "--yes", "playhead", cwd=tmp_path)
    run_command(
        pip,
        "install",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        package(source, tmp_path),
        cwd=tmp_path,
    )
    run_command(bin_directory / "playhead", "demo", "--log", "demo.db", cwd=tmp_path)
    apps = json.loads(
        run_command(bin_directory / "playhead", "get", "apps", "--log", "demo.db", "-o", "json", cwd=tmp_path)
    )
    assert "Completed" in {app["state"] for app in apps}
    run_command(
        bin_directory / "python",
        "-c",
        "import playhead.eventlog.kafka.log, playhead.cli.commands.run",
        cwd=tmp_path,
    )
