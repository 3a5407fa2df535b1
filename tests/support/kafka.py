"""A real Kafka broker for tests and benchmarks."""

import base64
import fcntl
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.services import CACHE, ServiceMissing, find_free_port, skip_unavailable

VERSION = "4.4.0"
_START_SECONDS = 120
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>playhead</groupId><artifactId>broker</artifactId><version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


class Kafka:
    """Brokers that listen at `address`, which is HOST:PORT[,HOST:PORT]."""

    def __init__(self, address: str) -> None:
        self.address = address

    def generate_log_location(self) -> str:
        """Return the location of a log that does not exist yet."""
        return f"kafka://{self.address}/test-{uuid.uuid4().hex[:12]}"


class KafkaProcesses(Kafka):
    """Brokers as plain processes on loopback, for use in a `with` block.

    Broker 0 is also the only controller, so the others are the ones to kill in a cluster.
    `settings` override each broker's properties. `quick_start` trades the JVM's peak speed for a shorter
    start: turn it off for a benchmark.
    """

    def __init__(
        self, brokers: int = 1, *, settings: Mapping[str, object] | None = None, quick_start: bool = True
    ) -> None:
        self.ports = [find_free_port() for _ in range(brokers)]
        self.controller_port = find_free_port()
        self.settings = dict(settings or {})
        self._java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{_fetch_jars()}/*"]
        if quick_start:
            self._java.append("-XX:TieredStopAtLevel=1")
        self._processes: dict[int, subprocess.Popen] = {}
        super().__init__(",".join(f"127.0.0.1:{port}" for port in self.ports))

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="playhead-kafka-"))
        cluster_id = base64.urlsafe_b64encode(b"playhead-testing").decode().rstrip("=")
        try:
            for broker in range(len(self.ports)):
                properties = self.directory / f"{broker}.properties"
                properties.write_text(
                    "".join(f"{k}={v}\n" for k, v in self._build_properties(broker).items())
                )
                format_command = [
                    *self._java,
                    "kafka.tools.StorageTool",
                    "format",
                    "-t",
                    cluster_id,
                    "-c",
                    properties,
                ]
                result = subprocess.run(format_command, capture_output=True, text=True)
                if result.returncode:
                    raise ServiceMissing(f"Kafka (needs Java 17) did not start: {result.stderr[-500:]}")
                self._launch_broker(broker)
            for broker in self._processes:
                self._wait_for_broker(broker)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for broker in list(self._processes):
            self.kill_broker(broker)
        shutil.rmtree(self.directory)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def kill_broker(self, broker: int = 0) -> None:
        process = self._processes.pop(broker)
        process.kill()
        process.wait()

    def restart_broker(self, broker: int = 0) -> None:
        """Restart `broker` with its existing data, killing it first if it is running."""
        if broker in self._processes:
            self.kill_broker(broker)
        self._launch_broker(broker)
        self._wait_for_broker(broker)

    def send_signal(self, signal_number: int, broker: int = 0) -> None:
        """Send `signal_number` to `broker`. SIGSTOP suspends it and SIGCONT resumes it."""
        self._processes[broker].send_signal(signal_number)

    def _build_properties(self, broker: int) -> dict[str, object]:
        listener = f"PLAINTEXT://127.0.0.1:{self.ports[broker]}"
        controller = f"127.0.0.1:{self.controller_port}"
        return {
            "node.id": broker,
            "process.roles": "broker" if broker else "broker,controller",
            "listeners": listener if broker else f"{listener},CONTROLLER://{controller}",
            "controller.quorum.voters": f"0@{controller}",
            "log.dirs": self.directory / f"data-{broker}",
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "log.cleaner.dedupe.buffer.size": 2 << 20,
            **_build_replication_settings(len(self.ports)),
            **self.settings,
        }

    def _launch_broker(self, broker: int) -> None:
        with (self.directory / f"{broker}.log").open("w") as output:
            self._processes[broker] = subprocess.Popen(
                [*self._java, "kafka.Kafka", self.directory / f"{broker}.properties"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _wait_for_broker(self, broker: int) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while "Kafka Server started" not in (output := (self.directory / f"{broker}.log").read_text()):
            if self._processes[broker].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{output[-3000:]}")
            time.sleep(0.1)


def _build_replication_settings(brokers: int) -> dict[str, object]:
    replicas = min(brokers, 3)
    return {
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": max(replicas - 1, 1),
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }


def _fetch_jars() -> Path:
    jars = CACHE / f"kafka-{VERSION}"
    if not shutil.which("java"):
        raise ServiceMissing("Kafka needs Docker, or Java 17 and Maven")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jars.exists():
            return jars
        if not shutil.which("mvn"):
            raise ServiceMissing("Kafka needs Docker, or Maven to fetch its jars")
        with tempfile.TemporaryDirectory(dir=CACHE) as directory:
            Path(directory, "pom.xml").write_text(_POM)
            fetch_command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            result = subprocess.run(fetch_command, cwd=directory, capture_output=True, text=True)
            if result.returncode:
                raise ServiceMissing(f"Maven could not fetch Kafka: {result.stdout[:500]}")
            Path(directory, "jars").rename(jars)
    return jars


def _is_docker_running() -> bool:
    docker = shutil.which("docker")
    return bool(docker) and subprocess.run([docker, "info"], capture_output=True).returncode == 0


def build_container(port: int):
    """Return a broker container, not yet started, that publishes `port` on loopback."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    settings = {
        "node.id": 0,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.quorum.voters": "0@localhost:9093",
        **_build_replication_settings(1),
    }
    container = DockerContainer(f"apache/kafka:{VERSION}")
    container.ports[str(port)] = ("127.0.0.1", port)  # with_bind_ports takes no host address
    for name, value in settings.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    return container.waiting_for(LogMessageWaitStrategy("Kafka Server started"))


@contextmanager
def _run_container() -> Iterator[Kafka]:
    port = find_free_port()
    with build_container(port):
        yield Kafka(f"127.0.0.1:{port}")


@contextmanager
def run_kafka(*, quick_start: bool = True) -> Iterator[Kafka]:
    """Yield the broker at PLAYHEAD_TEST_KAFKA, else one in a container, else one as a plain process."""
    if address := os.environ.get("PLAYHEAD_TEST_KAFKA"):
        yield Kafka(address)
    else:
        with _run_container() if _is_docker_running() else KafkaProcesses(quick_start=quick_start) as brokers:
            yield brokers


@pytest.fixture(scope="session")
def kafka():
    with ExitStack() as stack:
        try:
            brokers = stack.enter_context(run_kafka())
        except ServiceMissing as missing:
            skip_unavailable(str(missing))
        yield brokers


@pytest.fixture
def kafka_log(kafka):
    return kafka.generate_log_location()


@pytest.fixture
def kafka_processes():
    """A function that starts dedicated brokers, to configure or kill. It takes KafkaProcesses' arguments."""
    with ExitStack() as stack:

        def start_brokers(*args, **kwargs):
            try:
                return stack.enter_context(KafkaProcesses(*args, **kwargs))
            except ServiceMissing as missing:
                skip_unavailable(str(missing))

        yield start_brokers


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def any_log(request, tmp_path):
    """The location of a log that does not exist yet, once for each store."""
    return request.getfixturevalue("kafka_log") if request.param == "kafka" else str(tmp_path / "log.db")
