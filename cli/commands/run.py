"""playhead run"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from playhead.cli.options.common import F, add_log_option, add_option
from playhead.cli.options.listen import add_listen_options, build_access_policy
from playhead.events.cluster import Settings

_DEFAULTS = Settings()
_MAX_SECONDS = 10 * 365 * 86400


def _check_seconds(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= _MAX_SECONDS:
        raise click.BadParameter(f"give seconds above 0 and at most {_MAX_SECONDS}")
    return seconds


def _build_seconds_option(flag: str, default: float | None, help_text: str) -> Callable[[F], F]:
    return add_option(
        flag,
        type=float,
        default=default,
        callback=_check_seconds,
        show_default=True,
        metavar="SECONDS",
        help=help_text,
    )


@click.command()
@add_log_option
@add_option(
    "--queues",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="A queue file, reloaded when it changes.",
)
@add_option(
    "--config-namespace",
    metavar="NAME",
    help="Where the ConfigMaps are.  [default: the pod's own, or $NAMESPACE; else none are read]",
)
@add_option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False),
    help="Schedule the cluster of this file's current context.",
)
@add_option("--in-cluster", is_flag=True, help="Schedule the cluster that this pod runs in.")
@add_option(
    "--shadow",
    is_flag=True,
    help="Only record the cluster, which another scheduler runs. Writes nothing to it.",
)
@add_option(
    "--scheduler-name",
    "scheduler_names",
    multiple=True,
    metavar="NAME",
    help="Take pods with this spec.schedulerName. May be repeated. [default: playhead; with --shadow, any]",
)
@add_listen_options
@add_option(
    "--pause-image",
    default="registry.k8s.io/pause:3.7",
    show_default=True,
    metavar="IMAGE",
    help="For the pods that show a gang's demand and reserved capacity to autoscalers and other schedulers.",
)
@add_option(
    "--no-bound-pause-pods",
    is_flag=True,
    help="Run no pause pods on the capacity that is reserved for a gang's missing members.",
)
@add_option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    show_default=True,
    help="Of the messages on stderr.",
)
@add_option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
    help="Leave out messages below this level.",
)
@_build_seconds_option(
    "--gang-timeout", _DEFAULTS.gang_timeout, "Until a Soft or Hard gang with no timeout times out."
)
@_build_seconds_option(
    "--starting-timeout", _DEFAULTS.starting_timeout, "Until a Starting application is Running."
)
@_build_seconds_option(
    "--waiting-timeout", _DEFAULTS.waiting_timeout, "Until a Waiting application is Completed."
)
@_build_seconds_option("--retention", _DEFAULTS.retention, "Until ended pods and applications leave memory.")
def run(
    location: str,
    queues: Path | None,
    config_namespace: str | None,
    pause_image: str,
    no_bound_pause_pods: bool,
    kubeconfig: str | None,
    in_cluster: bool,
    shadow: bool,
    scheduler_names: tuple[str, ...],
    listen: tuple[str, int],
    token_file: Path | None,
    no_auth: bool,
    public_queue_metrics: bool,
    log_format: str,
    log_level: str,
    **settings: Any,
) -> None:
    """Run the scheduler. Without --kubeconfig or --in-cluster it serves producers."""
    if kubeconfig and in_cluster:
        raise click.UsageError("give --kubeconfig or --in-cluster, not both")
    if shadow and not (kubeconfig or in_cluster):
        raise click.UsageError("--shadow records a cluster; give --kubeconfig or --in-cluster")
    access = build_access_policy(listen[0], token_file, no_auth, public_queue_metrics)
    from playhead.kube.api.credentials import Credentials
    from playhead.kube.informers.config_maps import get_default_namespace
    from playhead.kube.informers.shadow_filter import EVERY_SCHEDULER
    from playhead.service import log_config, main
    from playhead.service.http import log_to_stderr

    namespace = config_namespace or get_default_namespace(in_cluster)
    reads_config_maps = (kubeconfig or in_cluster) and not queues
    if reads_config_maps and namespace and not re.fullmatch("[a-z0-9-]{1,63}", namespace):
        raise click.UsageError(f"{namespace!r} is not the name of a namespace; give --config-namespace")
    with log_config.use_log_settings(log_format, log_level):
        log_to_stderr()
        credentials = Credentials(kubeconfig) if kubeconfig or in_cluster else None
        main.run_service(
            main.ServiceOptions(
                location,
                credentials,
                scheduler_names or (EVERY_SCHEDULER if shadow else "playhead",),
                listen,
                Settings(**settings),
                queues,
                namespace,
                pause_image,
                shadow,
                access,
                bind_placeholders=not no_bound_pause_pods,
            )
        )
