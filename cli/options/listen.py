"""The options of the commands that listen."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from playhead.cli.options.common import F, add_option

if TYPE_CHECKING:
    from playhead.service.api.auth import AccessPolicy


def parse_address(_: click.Context, __: click.Parameter, text: str) -> tuple[str, int]:
    host, colon, port = text.strip().rpartition(":")
    is_host = "/" not in host and (":" not in host or host.startswith("["))
    if not (colon and is_host and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9080")
    return host.strip("[]") or "0.0.0.0", int(port)


def add_listen_options(command: F) -> F:
    """Add the parameters `listen`, `token_file`, `no_auth` and `public_queue_metrics`."""
    command = add_option(
        "--public-queue-metrics",
        is_flag=True,
        help="Serve every queue's metrics without the token. Queue names can reveal users and namespaces.",
    )(command)
    command = add_option("--no-auth", is_flag=True, help="Serve every client without a token.")(command)
    command = add_option(
        "--token-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Holds the bearer token that queries must give.  [default: the value of PLAYHEAD_TOKEN]",
    )(command)
    return add_option(
        "--listen",
        default="127.0.0.1:9080",
        show_default=True,
        callback=parse_address,
        metavar="HOST:PORT",
        help="Where to serve the web page, the REST APIs, metrics and health.",
    )(command)


def read_token(file: Path | None = None) -> str | None:
    text = file.read_text("utf-8-sig", "replace") if file else os.environ.get("PLAYHEAD_TOKEN", "")
    if (file or text.strip()) and not re.fullmatch("[!-~]{1,4096}", text.strip()):
        raise click.UsageError(
            f"{file or 'PLAYHEAD_TOKEN'} must hold one token: 1 to 4,096 ASCII letters, digits and signs"
        )
    return text.strip() or None


def build_access_policy(
    host: str, token_file: Path | None, no_auth: bool, public_queue_metrics: bool
) -> "AccessPolicy":
    from playhead.service.api.auth import AccessPolicy, is_loopback

    token = read_token(token_file)
    if no_auth and token:
        raise click.UsageError("give --no-auth or a token (PLAYHEAD_TOKEN, --token-file), not both")
    if not (token or no_auth or is_loopback(host)):
        raise click.UsageError(
            f"listening on {host} would show the cluster to anyone who can reach it: "
            "set PLAYHEAD_TOKEN or give --token-file, or else give --no-auth"
        )
    return AccessPolicy(token, allow_any_host=no_auth, public_queue_metrics=public_queue_metrics)
