"""The testcontainers set-up, with the real library and a mock in place of the Docker engine's client."""

from unittest.mock import MagicMock

from docker.models.containers import _create_container_args
from testcontainers.core import container as container_module
from testcontainers.core.config import testcontainers_config

from tests.support import kafka as support


def test_container_publishes_advertised_port_on_loopback_and_is_removed(monkeypatch):
    client = MagicMock()
    created = client.create.return_value
    created.status = "running"
    created.logs.return_value = b"INFO Kafka Server started"
    monkeypatch.setattr(container_module, "DockerClient", lambda: client)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    monkeypatch.setattr(support, "_is_docker_running", lambda: True)
    monkeypatch.delenv("PLAYHEAD_TEST_KAFKA", raising=False)

    with support.run_kafka() as brokers:
        client.start.assert_called_once_with(created)
        created.logs.assert_called()
        created.remove.assert_not_called()
    created.remove.assert_called_once()

    (image,), arguments = client.create.call_args
    port = brokers.address.removeprefix("127.0.0.1:")
    request = _create_container_args({"image": image, "version": "1.44", "ports": arguments["ports"]})
    assert image == f"apache/kafka:{support.VERSION}"
    assert request["host_config"]["PortBindings"] == {
        f"{port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": port}]
    }
    assert arguments["environment"]["KAFKA_ADVERTISED_LISTENERS"] == f"PLAINTEXT://{brokers.address}"
