"""Runs a function in a child process whose memory and CPU time the kernel limits."""

import os
import resource
import subprocess
import sys
from importlib import import_module
from pathlib import Path

MAX_MEMORY_BYTES = 2**30


def run_with_resource_limits(function, *arguments, cpu_seconds):
    """`function` is a top-level function in this directory, and `arguments` are strings."""
    module = Path(function.__code__.co_filename).stem
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            __name__,
            str(cpu_seconds),
            module,
            function.__name__,
            *arguments,
        ],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves address space
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout[-300:]}{result.stderr[-3000:]}"


if __name__ == "__main__":
    seconds, module_name, function_name, *function_arguments = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds)))
    getattr(import_module(f"tests.inputs.limits.{module_name}"), function_name)(*function_arguments)
