"""What the chart renders. test_admission.py installs it."""

import json
import re
import subprocess

import pytest
import yaml

from playhead.cli.main import main
from tests.support.chart import CHART, find_object, render_chart, render_rbac_objects, run_helm
from tests.support.jobs import build_queue_file
from tests.support.kube import find_binary
from tests.support.producers import run_cli

pytestmark = pytest.mark.slow  # the first run fetches helm

LOG = "kafka://a:9093,b:9093/production"
KAFKA_VALUES = {
    "kafka": {
        "log": LOG,
        "credentialsSecret": "login",
        "caSecret": "ca",
        "clientCertSecret": "client",
        "saslMechanism": "SCRAM-SHA-512",
    },
    "schedulerNames": ["playhead", "yunikorn"],
    "routeNamespaces": ["*"],
    "excludeNamespaces": ["rook-ceph"],
    "queues": build_queue_file(batch={"vcore": "1"}),
    "admission": {"externalUsers": ["o'brien"], "externalGroups": ["operators"]},
    "image": {"pullSecrets": ["registry"]},
}


def get_pod_spec(items, name="playhead"):
    return find_object(items, "Deployment", name)["spec"]["template"]["spec"]


def parse_container_options(deployment, group="containers"):
    """Return the container's options as parsed by the real command, with its environment variables."""
    [container] = deployment["spec"]["template"]["spec"][group]
    command, *arguments = container["args"]
    variables = {
        entry["name"]: entry.get("value") or entry["valueFrom"] for entry in container.get("env", ())
    }
    return main.get_command(None, command).make_context(command, arguments).params | variables


def test_default_values_render_one_replica_with_sqlite_volume():
    items = render_chart()
    deployment = find_object(items, "Deployment")
    assert (deployment["spec"]["replicas"], deployment["spec"]["strategy"]) == (1, {"type": "Recreate"})
    assert (
        find_object(items, "PersistentVolumeClaim")["metadata"]["annotations"]["helm.sh/resource-policy"]
        == "keep"
    )
    options = parse_container_options(deployment)
    assert options["in_cluster"] and not options["no_auth"] and options["PLAYHEAD_LOG"] == "/data/playhead.db"
    assert find_object(items, "Secret", options["PLAYHEAD_TOKEN"]["secretKeyRef"]["name"])["data"]["token"]


@pytest.mark.parametrize(("ipv6", "host"), [(False, "0.0.0.0"), (True, "::")])
def test_deployments_listen_on_probed_address(ipv6, host):
    items = render_chart(ipv6=ipv6)
    assert parse_container_options(find_object(items, "Deployment"))["listen"] == (host, 9080)
    assert parse_container_options(find_object(items, "Deployment", "playhead-admission"))["listen"] == (
        host,
        10250,
    )


@pytest.mark.parametrize("tag", [20270102, "1.10"])
def test_image_tag_is_rendered_verbatim(tag):
    [container] = find_object(render_chart(image={"tag": tag}), "Deployment")["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["image"] == f"playhead:{tag}"


def test_two_replicas_share_kafka():
    items = render_chart(**KAFKA_VALUES)
    assert not {"PersistentVolumeClaim", "ValidatingWebhookConfiguration"} & {item["kind"] for item in items}
    assert "configmaps" not in json.dumps(items) and "initContainers" not in get_pod_spec(items)
    assert find_object(items, "Deployment")["spec"]["replicas"] == 2
    assert find_object(items, "ConfigMap", "playhead-queues")["data"] == {
        "queues.yaml": KAFKA_VALUES["queues"]
    }
    options = parse_container_options(find_object(items, "Deployment"))
    assert options["PLAYHEAD_LOG"] == LOG and options["queues"].name == "queues.yaml"
    assert options["PLAYHEAD_KAFKA_PASSWORD"] == {"secretKeyRef": {"name": "login", "key": "password"}}
    webhook = parse_container_options(find_object(items, "Deployment", "playhead-admission"))
    assert options["scheduler_names"] == webhook["scheduler_names"] == ("playhead", "yunikorn")
    assert (webhook["users"], webhook["groups"]) == (("o'brien",), ("operators",))


def test_sidecar_limits_the_size_of_the_schedulers_log():
    items = render_chart()
    deployment, pod = find_object(items, "Deployment"), get_pod_spec(items)
    options = parse_container_options(deployment, "initContainers")
    assert (options["max_size"], options["every"]) == ("60%", "1m")
    assert options["PLAYHEAD_LOG"] == parse_container_options(deployment)["PLAYHEAD_LOG"]
    assert pod["initContainers"][0]["restartPolicy"] == "Always"
    assert {"name": "log", "mountPath": "/data"} in pod["initContainers"][0]["volumeMounts"]
    assert "initContainers" not in get_pod_spec(render_chart(sqlite={"prune": {"enabled": False}}))


@pytest.mark.parametrize(
    "admission", [{}, {"url": "https://127.0.0.1:9089", "caBundle": "-----BEGIN CERTIFICATE-----"}]
)
def test_two_renders_are_identical(admission):
    values = {"api": {"existingSecret": "token"}, "admission": admission}
    assert render_chart(**values) == render_chart(**values)


def test_webhook_port_is_configurable():
    items = render_chart(admission={"port": 9443})
    assert (
        parse_container_options(find_object(items, "Deployment", "playhead-admission"))["listen"][1] == 9443
    )
    assert get_pod_spec(items, "playhead-admission")["containers"][0]["ports"][0]["containerPort"] == 9443


def test_kafka_secrets_may_have_other_keys():
    keys = {
        "username": "sue",
        "caKey": "ca.pem",
        "clientCertKey": "user.crt",
        "clientPrivateKeyKey": "user.key",
    }
    items = render_chart(kafka=KAFKA_VALUES["kafka"] | keys)
    options = parse_container_options(find_object(items, "Deployment"))
    secrets = [volume["secret"] for volume in get_pod_spec(items)["volumes"] if "secret" in volume]
    keys_by_path = {item["path"]: item["key"] for secret in secrets for item in secret["items"]}
    assert options["PLAYHEAD_KAFKA_USERNAME"] == "sue"
    assert keys_by_path == {"ca.crt": "ca.pem", "tls.crt": "user.crt", "tls.key": "user.key"}
    items = render_chart(kafka=KAFKA_VALUES["kafka"] | {"usernameKey": "login", "passwordKey": "secret"})
    options = parse_container_options(find_object(items, "Deployment"))
    assert options["PLAYHEAD_KAFKA_USERNAME"]["secretKeyRef"]["key"] == "login"
    assert options["PLAYHEAD_KAFKA_PASSWORD"]["secretKeyRef"]["key"] == "secret"


@pytest.mark.parametrize("user_id", [1000650000, None])
def test_user_and_groups_can_be_changed_or_omitted(user_id):
    ids = dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), user_id)
    items = render_chart(podSecurityContext=ids)
    for name in ("playhead", "playhead-admission"):
        context = get_pod_spec(items, name)["securityContext"]
        assert {key: context.get(key) for key in ids} == ids and context["runAsNonRoot"]


def test_empty_dirs_do_not_block_cluster_autoscaler():
    items = render_chart(podAnnotations={"team": "batch"})
    for name in ("playhead-admission", "playhead"):
        template = find_object(items, "Deployment", name)["spec"]["template"]
        annotations = template["metadata"]["annotations"]
        evictable = annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"].split(",")
        assert evictable == [volume["name"] for volume in template["spec"]["volumes"] if "emptyDir" in volume]
    assert annotations["team"] == "batch"


def test_default_command_of_the_image_succeeds():
    [command] = re.findall("^CMD (.+)", (CHART.parents[1] / "Dockerfile").read_text(), re.MULTILINE)
    assert "Commands:" in run_cli(*json.loads(command)).output


def test_queues_may_be_given_as_values():
    queues = yaml.safe_load(KAFKA_VALUES["queues"])
    items = render_chart(queues=queues, admission={"enabled": False})
    assert yaml.safe_load(find_object(items, "ConfigMap", "playhead-queues")["data"]["queues.yaml"]) == queues


def test_shadow_role_matches_documented_read_only_role():
    items = render_chart(shadow=True)
    assert parse_container_options(find_object(items, "Deployment"))["shadow"]
    assert not [item for item in items if item["apiVersion"].startswith("admissionregistration")]
    page = (CHART.parents[2] / "docs" / "shadow.md").read_text()
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert render_rbac_objects(shadow=True)["ClusterRole"]["rules"] == role["rules"]


@pytest.mark.parametrize("values", [{}, KAFKA_VALUES], ids=["sqlite", "kafka"])
def test_chart_passes_restricted_pod_security_profile(kube, values):
    kube.add_namespace("strict", labels={"pod-security.kubernetes.io/warn": "restricted"})
    flags = [f"--kubeconfig={kube.kubeconfig}", f"--cache-dir={kube.directory / 'kubectl'}"]
    command = [
        find_binary("kubectl"),
        *flags,
        "create",
        "--dry-run=server",
        "--warnings-as-errors",
        "-f",
        "-",
    ]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": render_chart("strict", **values)})
    result = subprocess.run(command, input=manifest, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "a SQLite log has one replica"),
        ({"kafka": {"credentialsSecret": "login"}}, "kafka.credentialsSecret needs kafka.log"),
        ({"kafka": {"log": LOG}, "sqlite": {"existingClaim": "old"}}, "not both"),
        ({"kafka": {"log": "kafka://sue:secret@a:9093/x"}}, "match pattern"),
        ({"routeNamespaces": ["kube-system"]}, "may not hold kube-system"),
        ({"routeNamespaces": ["*"]}, "needs excludeNamespaces"),
        ({"routeNamespaces": ["ceph"], "excludeNamespaces": ["ceph"]}, "is in both"),
        *(
            (
                {"routeNamespaces": ["default"], "kafka": {"log": f"kafka://{host}:9092/x"}},
                "brokers of kafka.log",
            )
            for host in ("kafka", "kafka.default", "kafka-0.brokers.default.svc.cluster.local")
        ),
        ({"kafka": {"log": LOG, "username": "sue"}}, "kafka.username needs kafka.credentialsSecret"),
        ({"routeNamespaces": ["batch"], "shadow": True}, "needs the webhook"),
        ({"schedulerNames": ["default-scheduler"]}, "may not hold default-scheduler"),
        ({"schedulerName": "yunikorn"}, "schedulerName"),
    ],
)
def test_invalid_values_are_rejected(values, cause):
    result = run_helm("template", "playhead", CHART, values=values)
    assert result.returncode and cause in result.stderr
