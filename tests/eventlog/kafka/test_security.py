import logging
import shutil
import subprocess

import pytest
from kafka import errors

from playhead.common.errors import BadInput, PlayheadError
from playhead.eventlog.factory import open_log
from playhead.eventlog.kafka import clients
from playhead.eventlog.kafka.security import read_security_settings
from tests.eventlog.commits import build_commit
from tests.support.kafka import KafkaProcesses
from tests.support.services import ServiceMissing, find_free_port, skip_unavailable

PASSWORD = "correct-horse"


def set_kafka_variables(monkeypatch, **settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"PLAYHEAD_KAFKA_{name}", str(value))


@pytest.fixture(scope="module")
def kafka_with_tls(tmp_path_factory):
    """The location of a log behind a SASL_SSL listener, and that listener's certificate."""
    if not shutil.which("openssl"):
        skip_unavailable("making a certificate needs openssl")
    directory = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -keyout key.pem -out ca.pem"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=directory, check=True, capture_output=True)
    (directory / "store.pem").write_text(
        (directory / "key.pem").read_text() + (directory / "ca.pem").read_text()
    )
    address = f"127.0.0.1:{find_free_port()}"
    try:
        brokers = KafkaProcesses()
    except ServiceMissing as error:
        skip_unavailable(str(error))
    brokers.settings = {
        "listeners": f"PLAINTEXT://{brokers.address},SASL_SSL://{address},"
        f"CONTROLLER://127.0.0.1:{brokers.controller_port}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "store.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain."
        f'PlainLoginModule required user_playhead="{PASSWORD}";',
    }
    with brokers:
        yield f"kafka://{address}/secure", directory / "ca.pem"


def test_sasl_ssl_connection_works_and_logs_no_secret(kafka_with_tls, monkeypatch, caplog):
    location, certificate = kafka_with_tls
    set_kafka_variables(monkeypatch, USERNAME="playhead", PASSWORD=f"{PASSWORD}\n", CA_FILE=certificate)
    caplog.set_level(logging.DEBUG)
    with open_log(location, create=True) as log:
        log.acquire_writer_epoch()
        log.append_commits([build_commit(1)])
        log.inbox.send_records([b"{}"])
        assert (list(log.read_commits()), log.inbox.read_records(0, 1, 0)) == (
            [build_commit(1)],
            [(0, b"{}")],
        )
    assert any(r.levelno == logging.DEBUG and r.name.startswith("kafka") for r in caplog.records)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("is_trusted", "cause"), [(True, "username or password"), (False, "certificate verify failed")]
)
def test_connect_error_names_wrong_password_or_untrusted_certificate(
    kafka_with_tls, monkeypatch, caplog, is_trusted, cause
):
    location, certificate = kafka_with_tls
    set_kafka_variables(
        monkeypatch, USERNAME="playhead", PASSWORD="hunter2", CA_FILE=certificate if is_trusted else ""
    )
    caplog.set_level(logging.DEBUG)
    for seconds in (2, 10, 60):  # the client tries until the deadline, and one attempt must end before it
        monkeypatch.setattr(clients, "CONNECT_TIMEOUT_SECONDS", seconds)
        with pytest.raises(PlayheadError) as caught:
            open_log(location)
        if cause in str(caught.value):
            break
    assert cause in str(caught.value)
    if not is_trusted:
        assert caught.type is PlayheadError  # not LogUnavailable: a retry cannot succeed
    assert "hunter2" not in caplog.text + str(caught.value)


def test_select_root_cause_ignores_final_timeout():
    refused = errors.KafkaConnectionError("Connection refused")
    disconnected = errors.KafkaConnectionError("socket disconnected")
    denied = errors.SaslAuthenticationFailedError("Invalid username or password")
    timeouts = [errors.RequestTimedOutError("after 37 ms"), errors.KafkaTimeoutError("Unable to bootstrap")]
    assert clients.select_root_cause([refused, *timeouts]) is refused
    assert clients.select_root_cause([refused, disconnected, *timeouts]) is disconnected
    assert clients.select_root_cause([disconnected, denied, disconnected, *timeouts]) is denied


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"SECURITY_PROTOCOL": "tls"}, "SECURITY_PROTOCOL must be one of"),
        ({"USERNAME": "me"}, "needs PLAYHEAD_KAFKA_USERNAME and PLAYHEAD_KAFKA_PASSWORD"),
        ({"SECURITY_PROTOCOL": "plaintext", "CA_FILE": "ca.pem"}, "CA_FILE is set, but"),
        ({"CA_FILE": "absent.pem"}, "CA_FILE absent.pem: No such file"),
        ({"CERT_FILE": "absent.pem"}, "CERT_FILE with its key: No such file"),
    ],
)
def test_invalid_security_settings_are_rejected(monkeypatch, settings, message):
    set_kafka_variables(monkeypatch, **settings)
    with pytest.raises(BadInput, match=message):
        read_security_settings()
