"""playhead admit"""

import re

import click

from playhead.cli.options.common import add_option
from playhead.cli.options.listen import parse_address

_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@add_option("--cert-file", type=_FILE, help="The server's certificate, in PEM.")
@add_option("--key-file", type=_FILE, help="Its key, in PEM.")
@add_option(
    "--service",
    metavar="NAMESPACE/NAME",
    help="In a pod, instead of the two files: keep a certificate for this Service in the Secret NAME-tls.",
)
@add_option("--webhook-configuration", metavar="NAME", help="With --service: publish the certificate there.")
@add_option(
    "--listen", default="127.0.0.1:9089", show_default=True, callback=parse_address, metavar="HOST:PORT"
)
@add_option(
    "--scheduler-name",
    "scheduler_names",
    multiple=True,
    default=("playhead",),
    show_default=True,
    metavar="NAME",
    help="Playhead's names. A pod with any other gets the first. May be repeated.",
)
@add_option("--external-user", "users", multiple=True, metavar="NAME", help="May submit on behalf of others.")
@add_option("--external-group", "groups", multiple=True, metavar="NAME", help="Its members may too.")
def admit(
    cert_file: str | None,
    key_file: str | None,
    service: str | None,
    webhook_configuration: str | None,
    listen: tuple[str, int],
    scheduler_names: tuple[str, ...],
    users: tuple[str, ...],
    groups: tuple[str, ...],
) -> None:
    """Serve the admission webhook, which routes pods and stamps their user. The Helm chart runs it."""
    import asyncio

    from playhead.kube.admission import AdmissionRules
    from playhead.service.admission.certificate import ManagedCertificate
    from playhead.service.admission.server import serve_webhook
    from playhead.service.http import log_to_stderr

    certificate: tuple[str, str] | ManagedCertificate
    if cert_file and key_file and not (service or webhook_configuration):
        certificate = cert_file, key_file
    elif service and webhook_configuration and not (cert_file or key_file):
        if not (match := re.fullmatch("([a-z0-9-]{1,63})/([a-z0-9-]{1,63})", service)):
            raise click.UsageError(f"--service is NAMESPACE/NAME, not {service!r}")
        certificate = ManagedCertificate(match[1], match[2], webhook_configuration)
    else:
        raise click.UsageError(
            "give either --cert-file and --key-file, or --service and --webhook-configuration"
        )
    log_to_stderr()
    asyncio.run(
        serve_webhook(
            AdmissionRules(scheduler_names, frozenset(users), frozenset(groups)), *listen, certificate
        )
    )
