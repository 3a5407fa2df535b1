"""TLS and SASL for kafka-python, from PLAYHEAD_KAFKA_* variables."""

import logging
import os
import ssl
from typing import Any

from playhead.common.errors import BadInput

_PREFIX = "PLAYHEAD_KAFKA_"
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SASL_VARIABLES = ("USERNAME", "PASSWORD", "SASL_MECHANISM")
_TLS_VARIABLES = ("CA_FILE", "CERT_FILE", "KEY_FILE", "KEY_PASSWORD")

# At debug level these print the client's whole configuration, and each request, SASL's included.
for _name in ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.DEBUG)


def read_security_settings() -> dict[str, Any]:
    """Without SECURITY_PROTOCOL, credentials imply TLS, so that none is sent in plaintext by accident."""
    default_protocol = (
        "SASL_SSL"
        if any(map(_read_variable, _SASL_VARIABLES))
        else "SSL"
        if any(map(_read_variable, _TLS_VARIABLES))
        else "PLAINTEXT"
    )
    protocol = _read_choice("SECURITY_PROTOCOL", _PROTOCOLS, default_protocol)
    settings: dict[str, Any] = {"security_protocol": protocol}
    for names, layer in ((_SASL_VARIABLES, "SASL"), (_TLS_VARIABLES, "SSL")):
        for name in names:
            if _read_variable(name) and layer not in protocol:
                raise BadInput(f"{_PREFIX}{name} is set, but the protocol {protocol} does not use it")
    if "SASL" in protocol:
        if not (_read_variable("USERNAME") and _read_variable("PASSWORD")):
            raise BadInput(f"{protocol} needs {_PREFIX}USERNAME and {_PREFIX}PASSWORD")
        settings["sasl_mechanism"] = _read_choice("SASL_MECHANISM", _MECHANISMS, "PLAIN")
        settings["sasl_plain_username"] = _read_variable("USERNAME")
        settings["sasl_plain_password"] = _read_variable("PASSWORD")
    if "SSL" in protocol:
        settings["ssl_context"] = _build_tls_context()
    return settings


def _read_variable(name: str) -> str:
    return os.environ.get(_PREFIX + name, "").rstrip("\r\n")  # a Secret made from a file ends in a newline


def _read_choice(name: str, choices: tuple[str, ...], default: str) -> str:
    value = _read_variable(name).strip().upper() or default
    if value not in choices:
        raise BadInput(f"{_PREFIX}{name} must be one of {', '.join(choices)}")
    return value


def _build_tls_context() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=_read_variable("CA_FILE") or None)
    except OSError as error:
        raise BadInput(
            f"cannot load {_PREFIX}CA_FILE {_read_variable('CA_FILE')}: {error.strerror}"
        ) from None
    if _read_variable("CERT_FILE") or _read_variable("KEY_FILE"):
        try:
            context.load_cert_chain(
                _read_variable("CERT_FILE"),
                _read_variable("KEY_FILE") or None,
                _read_variable("KEY_PASSWORD"),
            )
        except OSError as error:
            raise BadInput(f"cannot load {_PREFIX}CERT_FILE with its key: {error.strerror}") from None
    return context
