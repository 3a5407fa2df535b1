"""A long run: python -m tests.faults --seeds N [--start K]"""

import sys
import traceback
from hashlib import sha256

import click

from tests.faults.runner import run_seed


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=1000, help="How many seeds to run.")
@click.option("--start", type=click.IntRange(0), default=0, help="The first seed.")
def main(seeds, start):
    failure_count, steps, evictions, logs = 0, 0, 0, sha256()
    for seed in range(start, start + seeds):
        try:
            simulation = run_seed(seed)
        except Exception as error:
            failure_count += 1
            lines = (
                traceback.format_exception(error) if seeds == 1 else traceback.format_exception_only(error)
            )
            click.echo("".join(lines), err=True)
        else:
            steps += simulation.steps
            evictions += simulation.auditor.eviction_count
            logs.update(b"".join(record.state for record in simulation.storage.records))
    work = f"{steps} steps with {evictions} evictions"
    click.echo(f"{seeds - failure_count} of {seeds} seeds passed, in {work}; logs {logs.hexdigest()[:16]}")
    sys.exit(1 if failure_count else 0)


main()
