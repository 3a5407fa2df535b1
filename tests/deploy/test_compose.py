import json
import subprocess
from pathlib import Path

import pytest

from playhead.cli.main import main
from tests.support.kafka import VERSION
from tests.support.kube import find_binary

pytestmark = pytest.mark.slow  # the first run fetches docker-compose


@pytest.fixture(scope="module")
def services():
    file = Path(__file__).parents[2] / "docker" / "compose.yaml"
    command = [find_binary("docker-compose"), "-f", file, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command))["services"]


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert sorted(f"{port['host_ip']}:{port['published']}" for port in ports) == [
        "127.0.0.1:9080",
        "127.0.0.1:9081",
        "127.0.0.1:9092",
    ]


def test_kafka_starts_alone(services):
    assert services["kafka"]["image"] == f"apache/kafka:{VERSION}"
    assert not services["kafka"].keys() & {"depends_on", "build"}


@pytest.mark.parametrize("name", ["leader", "standby", "producer"])
def test_service_commands_are_valid(services, name):
    service = services[name]
    assert Path(service["build"]["context"], service["build"]["dockerfile"]).exists()
    mounts = {volume["target"]: volume["source"] for volume in service.get("volumes", ())}
    command, *arguments = (mounts.get(word, word) for word in service["command"])
    main.get_command(None, command).make_context(command, arguments).close()
    broker = service["environment"]["PLAYHEAD_LOG"].split("/")[2]
    assert f"INTERNAL://{broker}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
