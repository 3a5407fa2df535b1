"""Parses and validates the location of a Kafka log."""

import re

from playhead.common.errors import BadInput

_URL_PATTERN = re.compile(r"\s*([a-z][\w+.-]*)://(.*?)\s*", re.IGNORECASE | re.DOTALL)
_SERVER_PATTERN = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.ASCII)
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]{0,199}", re.ASCII)
_KAFKA_SYNTAX = "kafka://HOST:PORT[,HOST:PORT]/NAME"


def is_file_location(location: str) -> bool:
    return not _URL_PATTERN.fullmatch(location) and not location.startswith("kafka:")


def parse_kafka_location(location: str) -> tuple[list[str], str]:
    """Return the servers and the log's name. Errors never quote `location`, which may hold a password."""
    url = _URL_PATTERN.fullmatch(location)
    if not url or url[1].lower() != "kafka":
        raise BadInput(f"a log is the path of a file, or {_KAFKA_SYNTAX}")
    if "@" in location or "?" in location:
        raise BadInput(
            "a log's address takes no credentials or options: "
            "set PLAYHEAD_KAFKA_USERNAME and PLAYHEAD_KAFKA_PASSWORD"
        )
    hosts, _, name = url[2].removesuffix("/").partition("/")
    servers = [server.strip() for server in hosts.split(",")]
    if not all(map(_is_valid_server, servers)):
        raise BadInput(f"each broker in a log's address needs a host and a port: {_KAFKA_SYNTAX}")
    if not _NAME_PATTERN.fullmatch(name) or name.endswith((".apps", ".inbox", ".lease", ".snapshots")):
        raise BadInput(
            f"the NAME in {_KAFKA_SYNTAX} is 1 to 200 letters, digits, dots, dashes and underscores; "
            "it starts with a letter or digit and does not end in .inbox, .lease, .snapshots or .apps"
        )
    return servers, name


def _is_valid_server(server: str) -> bool:
    match = _SERVER_PATTERN.fullmatch(server)
    return match is not None and 0 < int(match[1]) < 65536
