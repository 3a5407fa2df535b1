"""The chart, installed by Helm on a real API server, with its webhook as a process on loopback."""

import base64
import json
import re
import shlex
import subprocess
from contextlib import contextmanager, suppress

import pytest
import urllib3
import yaml

from playhead.kube.convert.metadata import USER_INFO
from tests.support.chart import CHART, create_account_token, run_helm
from tests.support.jobs import build_queue_file
from tests.support.kube import build_pod_object, find_binary, get_pod_path
from tests.support.process import PLAYHEAD, wait_until
from tests.support.services import find_free_port

RELEASE_NAMESPACE = "scheduling"
GROUPS = {"sue": "research", "bob": "sales", "gateway": "operators", 'dom\\"é<': "a\\b"}
KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "ReplicationController")


def format_user_info(user):
    info = {"user": user, "groups": [GROUPS[user], "system:authenticated"]}
    return json.dumps(info, separators=(",", ":"), ensure_ascii=False)


def build_pod(name, user=None, **fields):
    item = build_pod_object(name, **fields)
    item["metadata"]["annotations"] = {USER_INFO: format_user_info(user)} if user else {}
    return item


def build_workload(kind, name, user=None, scheduler="playhead", image="pause"):
    template = build_pod("", user, labels={"app": name}, scheduler=scheduler, namespace="")
    template = {"metadata": template["metadata"], "spec": template["spec"]}
    template["spec"]["containers"][0]["image"] = image
    version, spec = "apps/v1", {"template": template, "selector": {"matchLabels": {"app": name}}}
    if kind == "ReplicationController":
        version, spec = "v1", {"template": template}
    elif kind.endswith("Job"):
        template["spec"]["restartPolicy"] = "Never"
        version, spec = "batch/v1", {"template": template}
        if kind == "CronJob":
            spec = {"schedule": "@yearly", "jobTemplate": {"spec": spec}}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def get_annotated_user(item):
    spec = item["spec"].get("jobTemplate", item)["spec"]
    info = spec.get("template", item)["metadata"].get("annotations", {}).get(USER_INFO)
    return info and json.loads(info)["user"]


def get_collection_path(item):
    root = "/api" if item["apiVersion"] == "v1" else "/apis"
    namespace = item["metadata"].get("namespace", "default")
    return f"{root}/{item['apiVersion']}/namespaces/{namespace}/{item['kind'].lower()}s"


class RequestRejectedError(Exception):
    pass


def expect_rejection(text="is not the caller's"):
    return pytest.raises(RequestRejectedError, match=text)


class Release:
    def __init__(self, plane):
        self.plane, self.port, self.webhook = plane, find_free_port(), None
        self.values = {
            "schedulerNames": ["playhead", "yunikorn"],
            "routeNamespaces": ["routed", RELEASE_NAMESPACE],
            "admission": {"url": f"https://127.0.0.1:{self.port}", "externalGroups": ["operators"]},
        }
        self._http = urllib3.PoolManager(ca_certs=str(plane.ca), retries=False)

    def run_helm(self, *arguments, values=None):
        result = run_helm(
            *arguments, "--kubeconfig", self.plane.kubeconfig, "--namespace", RELEASE_NAMESPACE, values=values
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    @contextmanager
    def override_values(self, is_applied, **values):
        """`is_applied` returns whether the API server has loaded `values`."""
        self.run_helm("upgrade", "playhead", CHART, values=self.values | values)
        try:
            wait_until(is_applied)
            yield
        finally:
            self.run_helm("upgrade", "playhead", CHART, values=self.values)
            wait_until(lambda: not is_applied())

    def try_create(self, item):
        """Return the result of a dry run for `item`, or None if it is rejected."""
        with suppress(RequestRejectedError):
            return self.create_as_user("sue", item, dry_run=True)

    def read_secret(self, name):
        return self.plane.call_api("GET", f"/api/v1/namespaces/{RELEASE_NAMESPACE}/secrets/playhead-{name}")[
            "data"
        ]

    def start_webhook(self):
        if self.webhook:
            return
        files = {key: self.plane.directory / key for key in ("tls.crt", "tls.key")}
        for key, file in files.items():
            file.write_bytes(base64.b64decode(self.read_secret("admission")[key]))
        options = f"--listen=127.0.0.1:{self.port} --external-group=operators".split()
        options += [f"--scheduler-name={name}" for name in self.values["schedulerNames"]]
        options += ["--cert-file", files["tls.crt"], "--key-file", files["tls.key"]]
        self.webhook = subprocess.Popen([*PLAYHEAD, "admit", *options])
        wait_until(lambda: get_annotated_user(self.try_create(build_pod("probe")) or build_pod("probe")))

    def stop_webhook(self):
        if self.webhook:
            self.webhook.kill()
            self.webhook.wait()
        self.webhook = None

    def request_as_user(self, user, method, path, body):
        headers = {
            "Authorization": f"Bearer {self.plane.token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "Impersonate-User": user.encode(),
            "Impersonate-Group": GROUPS[user],
        }
        response = self._http.request(method, self.plane.url + path, body=json.dumps(body), headers=headers)
        if response.status >= 300:
            raise RequestRejectedError(response.json()["message"])
        return response.json()

    def create_as_user(self, user, item, dry_run=False):
        return self.request_as_user(user, "POST", get_collection_path(item) + "?dryRun=All" * dry_run, item)

    def probe_forgery_policies(self):
        """Return, per policy, whether it rejects a forged user. The API server loads each one separately."""
        forged, job = build_pod("probe", "sue"), build_workload("Job", "probe", "sue")
        binding = {"metadata": forged["metadata"], "target": {"name": "n1"}}
        probes = {
            get_pod_path(""): forged,
            get_pod_path("probe") + "/binding": binding,
            get_collection_path(job): job,
        }
        responses = (
            self.plane.send_api_request("POST", f"{path}?dryRun=All", body) for path, body in probes.items()
        )
        return [response.status == 403 for response in responses]

    def run_kubectl(self, user, *arguments, item=None):
        flags = [f"--kubeconfig={self.plane.kubeconfig}", f"--cache-dir={self.plane.directory / 'kubectl'}"]
        command = [find_binary("kubectl"), *flags, f"--as={user}", f"--as-group={GROUPS[user]}", *arguments]

        def try_command():
            """`replace` reads and then writes, and a controller may update the object in between."""
            result = subprocess.run(
                command, input=json.dumps(item), capture_output=True, text=True, timeout=60
            )
            return "the object has been modified" not in result.stderr and result

        result = wait_until(try_command)
        if result.returncode:
            raise RequestRejectedError(result.stderr)
        return result.stdout

    def remove_workloads(self):
        for kind in KINDS:
            self.plane.call_api(
                "DELETE", get_collection_path(build_workload(kind, "")) + "?propagationPolicy=Background"
            )


@pytest.fixture(scope="module")
def installed_release(control_plane):
    plane, release = control_plane, Release(control_plane)
    for name in (RELEASE_NAMESPACE, "routed"):
        plane.add_namespace(name)
    grant = {
        "metadata": {"name": "admission-tests"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": user} for user in GROUPS],
    }
    plane.send_api_request("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", grant)
    release.run_helm("install", "playhead", CHART, values=release.values)
    try:
        release.start_webhook()
        wait_until(lambda: all(release.probe_forgery_policies()))
        yield release
    finally:
        release.stop_webhook()
        release.run_helm("uninstall", "playhead")
        wait_until(
            lambda: release.try_create(build_pod("probe")) and not any(release.probe_forgery_policies())
        )
        plane.delete_test_objects()
        release.remove_workloads()


@pytest.fixture
def release(kube, installed_release):
    installed_release.remove_workloads()
    return installed_release


@pytest.fixture
def webhook_up(release):
    release.start_webhook()
    return release


@pytest.fixture
def webhook_down(release):
    """With `failurePolicy: Ignore`, so that requests reach the policies."""
    release.stop_webhook()
    admission = release.values["admission"] | {"failurePolicy": "Ignore"}
    with release.override_values(lambda: release.try_create(build_pod("probe")), admission=admission):
        yield release


@pytest.fixture(params=["down", "up"])
def webhook_up_or_down(request, release):
    return request.getfixturevalue(f"webhook_{request.param}")


def test_webhook_outage_rejects_only_playhead_pods_by_default(webhook_up):
    webhook_up.create_as_user("sue", build_workload("Deployment", "web"))
    webhook_up.stop_webhook()
    routed = build_pod("routed", namespace="routed", scheduler="default-scheduler")
    for item in (build_pod("plain"), routed, build_workload("Job", "job")):
        with expect_rejection("failed calling webhook"):
            webhook_up.create_as_user("bob", item)
    own_labels = {"app.kubernetes.io/name": "playhead"}
    webhook_up.create_as_user(
        "bob", build_pod("own", namespace=RELEASE_NAMESPACE, scheduler="default-scheduler", labels=own_labels)
    )
    webhook_up.create_as_user("bob", build_pod("foreign", scheduler="default-scheduler"))
    for kind in KINDS:
        item = webhook_up.create_as_user(
            "bob", build_workload(kind, "foreign", scheduler="default-scheduler")
        )
        webhook_up.request_as_user(
            "bob", "PATCH", get_collection_path(item) + "/foreign", {"metadata": {"labels": {"a": "b"}}}
        )
    webhook_up.request_as_user(
        "bob",
        "PATCH",
        get_collection_path(build_workload("Deployment", "")) + "/web",
        {"spec": {"replicas": 3}},
    )


def test_pod_that_bypasses_the_webhook_is_rejected(webhook_up):
    path = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/playhead.{RELEASE_NAMESPACE}"
    selector = {"matchExpressions": [{"key": "bypass", "operator": "DoesNotExist"}]}
    webhook_up.plane.call_api(
        "PATCH", path, {"webhooks": [{"name": "pods.admission.playhead", "objectSelector": selector}]}
    )
    item = build_pod("p", labels={"bypass": "true"})
    wait_until(lambda: not (created := webhook_up.try_create(item)) or not get_annotated_user(created))
    with expect_rejection("webhook was not called"):
        webhook_up.create_as_user("sue", item)


def test_wildcard_does_not_route_playheads_dependencies(webhook_up):
    def get_scheduler(namespace):
        webhook_up.plane.add_namespace(namespace)
        item = build_pod("p", namespace=namespace, scheduler="default-scheduler")
        return webhook_up.create_as_user("sue", item, dry_run=True)["spec"]["schedulerName"]

    with webhook_up.override_values(
        lambda: get_scheduler("default") == "playhead",
        routeNamespaces=["*"],
        excludeNamespaces=["rook-ceph"],
        kafka={"log": "kafka://bootstrap.strimzi.svc:9092/production"},
    ):
        webhook_up.stop_webhook()
        assert set(map(get_scheduler, ("rook-ceph", "strimzi", "kube-system", RELEASE_NAMESPACE))) == {
            "default-scheduler"
        }
        webhook_up.start_webhook()


def test_invalid_queue_config_map_is_rejected(webhook_up):
    def apply_config_map(text, name="yunikorn-configs", namespace=RELEASE_NAMESPACE):
        metadata = {"name": name, "namespace": namespace}
        item = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"queues.yaml": text}}
        webhook_up.run_kubectl("sue", "apply", "-f", "-", item=item)

    valid, invalid = build_queue_file(ml={"vcore": "1"}), build_queue_file("nonesuch", ml={"vcore": "1"})
    try:
        with expect_rejection("nodesortpolicy"):
            apply_config_map(invalid, "yunikorn-defaults")
        apply_config_map(valid)
        with expect_rejection("nodesortpolicy"):
            apply_config_map(invalid)
        apply_config_map(invalid, name="unrelated")
        apply_config_map(invalid, namespace="routed")
    finally:
        for namespace in (RELEASE_NAMESPACE, "routed"):
            webhook_up.plane.call_api("DELETE", f"/api/v1/namespaces/{namespace}/configmaps")


def test_check_in_the_install_notes_prints_the_user(webhook_up):
    [arguments] = re.findall(
        "kubectl (.* run playhead-check .*)", webhook_up.run_helm("get", "notes", "playhead")
    )
    assert "sue" in webhook_up.run_kubectl("sue", *shlex.split(arguments))


def test_ignored_webhook_outage_admits_valid_requests(webhook_down):
    routed = webhook_down.create_as_user(
        "bob", build_pod("routed", namespace="routed", scheduler="default-scheduler")
    )
    assert routed["spec"]["schedulerName"] == "default-scheduler"
    assert get_annotated_user(webhook_down.create_as_user("bob", build_pod("plain"))) is None
    webhook_down.create_as_user("bob", build_pod("foreign", "sue", scheduler="volcano"))
    webhook_down.create_as_user("sue", build_workload("Deployment", "web", "sue"))
    webhook_down.run_kubectl("bob", "rollout", "restart", "deployment/web")
    with expect_rejection("cannot keep another caller's"):
        webhook_down.run_kubectl("bob", "set", "image", "deployment/web", "main=other")
    webhook_down.run_kubectl("sue", "set", "image", "deployment/web", "main=other")


def test_forged_user_is_rejected(webhook_up_or_down):
    for item in (build_pod("p", "sue"), build_pod("p", "sue", scheduler="yunikorn")):
        with expect_rejection():
            webhook_up_or_down.create_as_user("bob", item)
    promoted = build_pod("p")
    promoted["metadata"]["annotations"][USER_INFO] = format_user_info("bob").replace("sales", "research")
    with expect_rejection():
        webhook_up_or_down.create_as_user("bob", promoted)
    for kind in KINDS:
        for scheduler in ("playhead", "default-scheduler"):
            with expect_rejection():
                webhook_up_or_down.create_as_user("bob", build_workload(kind, "w", "sue", scheduler))
    assert (
        get_annotated_user(webhook_up_or_down.create_as_user("gateway", build_pod("passed-on", "sue")))
        == "sue"
    )
    assert (
        get_annotated_user(
            webhook_up_or_down.create_as_user("gateway", build_workload("Job", "passed-on", "sue"))
        )
        == "sue"
    )

    webhook_up_or_down.create_as_user("bob", build_pod("own", "bob"))
    for value in (format_user_info("sue"), None):
        for subresource in ("", "/status"):
            change = {"metadata": {"annotations": {USER_INFO: value}}}
            with expect_rejection("cannot change"):
                webhook_up_or_down.request_as_user("bob", "PATCH", get_pod_path("own") + subresource, change)
    binding = {"metadata": build_pod("own", "sue")["metadata"], "target": {"name": "n1"}}
    for path in (get_pod_path("own") + "/binding", "/api/v1/namespaces/default/bindings"):
        with expect_rejection("a binding may not carry"):
            webhook_up_or_down.request_as_user("bob", "POST", path, binding)
    assert (
        get_annotated_user(
            webhook_up_or_down.request_as_user(
                "sue", "PATCH", get_pod_path("own"), {"metadata": {"labels": {"a": "b"}}}
            )
        )
        == "bob"
    )

    web = webhook_up_or_down.create_as_user("bob", build_workload("Deployment", "web", "bob"))
    change = {"spec": {"template": {"metadata": {"annotations": {USER_INFO: format_user_info("sue")}}}}}
    with expect_rejection():
        webhook_up_or_down.request_as_user("bob", "PATCH", get_collection_path(web) + "/web", change)


def test_playhead_workloads_are_annotated_with_caller(webhook_up):
    for user in GROUPS:
        assert webhook_up.create_as_user(user, build_pod("p"), dry_run=True)["metadata"]["annotations"] == {
            USER_INFO: format_user_info(user)
        }
    for kind in KINDS:
        assert get_annotated_user(webhook_up.create_as_user("sue", build_workload(kind, "ours"))) == "sue"
        assert (
            get_annotated_user(
                webhook_up.create_as_user("sue", build_workload(kind, "other", scheduler="default-scheduler"))
            )
            is None
        )
    webhook_up.run_kubectl("bob", "create", "job", "now", "--from=cronjob/ours")
    assert (
        get_annotated_user(webhook_up.plane.call_api("GET", "/apis/batch/v1/namespaces/default/jobs/now"))
        == "bob"
    )


def test_routing_applies_only_to_selected_pods(webhook_up):
    def get_scheduler(namespace, **fields):
        item = build_pod("p", namespace=namespace, scheduler="default-scheduler", **fields)
        return webhook_up.create_as_user("sue", item, dry_run=True)["spec"]["schedulerName"]

    own = {"app.kubernetes.io/name": "playhead"}
    assert {
        get_scheduler("routed"),
        get_scheduler("routed", labels=own),
        get_scheduler(RELEASE_NAMESPACE),
    } == {"playhead"}
    unrouted = (
        get_scheduler("default"),
        get_scheduler("kube-system"),
        get_scheduler(RELEASE_NAMESPACE, labels=own),
    )
    assert {*unrouted, get_scheduler("routed", nodeName="n1")} == {"default-scheduler"}


def test_workload_user_is_last_template_editor(webhook_up, kube):
    flags = [f"--kubeconfig={kube.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    controllers = ["--controllers=deployment,replicaset", "--use-service-account-credentials"]
    kube.launch_component("kube-controller-manager", *flags, *controllers)
    web = build_workload("Deployment", "web")

    def list_pod_users():
        return [
            get_annotated_user(entry)
            for entry in kube.list_pods()
            if entry["metadata"]["namespace"] == "default"
        ]

    def get_user_after_kubectl(user, *arguments):
        webhook_up.run_kubectl(user, *arguments, item=web)
        return get_annotated_user(kube.call_api("GET", get_collection_path(web) + "/web"))

    assert get_user_after_kubectl("sue", "apply", "-f", "-") == "sue"
    wait_until(lambda: list_pod_users() == ["sue"])
    assert (
        get_user_after_kubectl("bob", "apply", "-f", "-")
        == get_user_after_kubectl("bob", "replace", "-f", "-")
        == "sue"
    )
    assert get_user_after_kubectl("bob", "scale", "deployment/web", "--replicas=2") == "sue"
    wait_until(lambda: list_pod_users() == ["sue", "sue"])
    assert get_user_after_kubectl("bob", "set", "image", "deployment/web", "main=other") == "bob"
    wait_until(lambda: "bob" in list_pod_users())
    assert get_user_after_kubectl("bob", "rollout", "undo", "deployment/web") == "bob"
    assert get_user_after_kubectl("sue", "rollout", "restart", "deployment/web") == "bob"
    own = wait_until(
        lambda: [entry for entry in kube.list_pods() if entry["metadata"]["namespace"] == RELEASE_NAMESPACE]
    )
    assert {entry["spec"]["schedulerName"] for entry in own} == {"default-scheduler"}


def test_chart_account_binds_named_and_routed_pods_subject_to_acl(webhook_up, kube, run_playhead, tmp_path):
    root = {"name": "root", "queues": [{"name": "lab", "submitacl": " research"}]}
    (tmp_path / "queues.yaml").write_text(
        yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})
    )
    kubeconfig = kube.write_kubeconfig(
        "installed", kube.url, create_account_token(kube, RELEASE_NAMESPACE, "playhead")
    )
    deployment = kube.call_api("GET", f"/apis/apps/v1/namespaces/{RELEASE_NAMESPACE}/deployments/playhead")
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    names = [argument for argument in arguments if argument.startswith("--scheduler-name")]
    kube.add_node("n1")
    run_playhead(None, "--kubeconfig", kubeconfig, "--queues", "queues.yaml", *names)
    lab = {"queue": "root.lab"}
    webhook_up.create_as_user("sue", build_pod("named", app="a", labels=lab, scheduler="yunikorn"))
    webhook_up.create_as_user(
        "sue", build_pod("routed", app="b", labels=lab, scheduler="default-scheduler", namespace="routed")
    )
    webhook_up.create_as_user(
        "bob", build_pod("outsider", app="c", labels=lab | {"yunikorn.apache.org/username": "sue"})
    )
    wait_until(lambda: kube.get_pod_node("named") and kube.get_pod_node("routed", "routed"))
    assert wait_until(lambda: kube.get_pod("outsider")["status"].get("reason")) == "ApplicationRejected"
    assert "bob" in kube.get_pod("outsider")["status"]["message"]


def test_upgrade_keeps_token_and_certificate(webhook_up):
    before = webhook_up.read_secret("token"), webhook_up.read_secret("admission")
    webhook_up.run_helm("upgrade", "playhead", CHART, values=webhook_up.values | {"logFormat": "text"})
    assert (webhook_up.read_secret("token"), webhook_up.read_secret("admission")) == before
    assert get_annotated_user(webhook_up.create_as_user("sue", build_pod("p"))) == "sue"
