"""The long run: python -m tests.differential --cases 10000"""

import sys
import tempfile

import click

from tests.differential.runner import CASES_PER_CLUSTER, Statistics, start_runner
from tests.support.kube import ControlPlane


@click.command()
@click.option("--cases", type=click.IntRange(min=1), default=10_000, help="Rounded up to whole clusters.")
@click.option("--start", default=0, help="The seed of the first cluster.")
def main(cases, start):
    statistics = Statistics()
    with (
        tempfile.TemporaryDirectory() as directory,
        ControlPlane(directory) as plane,
        start_runner(plane) as runner,
    ):
        for seed in range(start, start - (-cases // CASES_PER_CLUSTER)):
            reported_count = len(statistics.mismatches)
            runner.run_seed(seed, statistics)
            for mismatch in statistics.mismatches[reported_count:]:
                click.echo(mismatch)
            click.echo(
                f"{statistics.feasibility_counts.total()} cases, {len(statistics.mismatches)} mismatches",
                err=True,
            )
    click.echo(statistics)
    sys.exit(bool(statistics.mismatches))


if __name__ == "__main__":
    main()
