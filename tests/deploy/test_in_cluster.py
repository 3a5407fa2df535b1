"""The chart's default Deployments, applied as Argo CD does and run under bubblewrap."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
import urllib3

from playhead.kube.convert.metadata import USER_INFO
from tests.support.chart import find_object, render_chart
from tests.support.container import Container, require_bubblewrap
from tests.support.jobs import build_queue_file
from tests.support.kube import build_pod_object, find_binary, get_pod_path
from tests.support.process import wait_until
from tests.support.services import find_free_port

NAMESPACE = "in-cluster"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"


class Installation:
    def __init__(self, plane):
        self.plane, self.webhook_port = plane, find_free_port()

    def sync_manifests(self, verb="apply"):
        """There is no kube-proxy, so the webhook's Service becomes an alias of a port on loopback."""
        self.items = render_chart(NAMESPACE)
        service = find_object(self.items, "Service", "playhead-admission")
        service["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
        for item in self.items:
            for webhook in item.get("webhooks", ()):
                webhook["clientConfig"]["service"]["port"] = self.webhook_port
        # No controller runs that would remove the claim's finalizer.
        self.items.remove(find_object(self.items, "PersistentVolumeClaim"))
        self.run_kubectl(verb, [entry for entry in self.items if verb != "replace" or "webhooks" in entry])

    def run_kubectl(self, verb, items):
        flags = [f"--kubeconfig={self.plane.kubeconfig}", f"--cache-dir={self.plane.directory / 'kubectl'}"]
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        command = [find_binary("kubectl"), *flags, verb, "-f", "-"]
        result = subprocess.run(command, input=manifest, capture_output=True, text=True, timeout=90)
        assert result.returncode == 0, result.stderr

    def create_container(self, deployment, name, directory, port=None):
        return Container(self.plane, find_object(self.items, "Deployment", deployment), name, directory, port)

    def probe_webhook(self):
        """Return the user annotation that a new pod gets, or a false value."""
        response = self.plane.send_api_request(
            "POST", get_pod_path("") + "?dryRun=All", build_pod_object("probe")
        )
        return response.status == 201 and response.json()["metadata"].get("annotations", {}).get(USER_INFO)

    def is_removed(self):
        forged = build_pod_object("probe")
        forged["metadata"]["annotations"] = {USER_INFO: "{}"}
        return self.plane.send_api_request("POST", get_pod_path("") + "?dryRun=All", forged).status == 201


@pytest.fixture(scope="module")
def installation(control_plane, tmp_path_factory):
    require_bubblewrap()
    control_plane.add_namespace(NAMESPACE)
    installation = Installation(control_plane)
    try:
        installation.sync_manifests()
        directory, port = tmp_path_factory.mktemp("webhook"), installation.webhook_port
        with installation.create_container("playhead-admission", "admission", directory, port) as webhook:
            wait_until(lambda: "admitting" in webhook.read_output() and installation.probe_webhook())
            yield installation
            assert webhook.terminate_process() == 0
    finally:
        installation.run_kubectl("delete", installation.items)
        wait_until(installation.is_removed)


@pytest.fixture(autouse=True)
def remove_config_maps(kube):
    yield
    kube.send_api_request("DELETE", CONFIG_MAPS)


def build_config_map(name, data):
    return {"metadata": {"name": name}, "data": data}


def test_scheduler_binds_a_pod_in_cluster_with_a_read_only_root(installation, kube, tmp_path):
    queues = {"queues.yaml": build_queue_file(batch={"vcore": "1"})}
    kube.call_api("POST", CONFIG_MAPS, build_config_map("yunikorn-configs", queues))
    kube.add_node("n1")
    kube.add_pod("first", app="etl", labels={"queue": "root.batch"})
    with (
        installation.create_container("playhead", "prune", tmp_path) as sidecar,
        installation.create_container("playhead", "playhead", tmp_path) as scheduler,
    ):
        assert wait_until(lambda: scheduler.read_output() and kube.get_pod_node("first")) == "n1"
        kube.add_pod("second", app="etl", labels={"queue": "root.batch"})
        assert wait_until(lambda: kube.get_pod_condition("second"))["reason"] == "QueueLimitReached"

        process_directory = Path(f"/proc/{scheduler.pid}")
        assert os.statvfs(process_directory / "root").f_flag & os.ST_RDONLY
        assert (process_directory / "uid_map").read_text().split()[0] == "10001"
        assert (tmp_path / "log" / "playhead.db").exists()

        url = f"http://127.0.0.1:{scheduler.port}"
        token = base64.b64decode(kube.call_api("GET", f"{SECRETS}/playhead-token")["data"]["token"]).decode()
        wait_until(lambda: urllib3.request("GET", f"{url}/readyz").status == 200)
        assert urllib3.request("GET", f"{url}/api/v1/pods").status == 401
        headers = {"Authorization": f"Bearer {token}"}
        wait_until(lambda: b'"first"' in urllib3.request("GET", f"{url}/api/v1/pods", headers=headers).data)

        assert "Traceback" not in scheduler.read_output() + sidecar.read_output()
        assert (scheduler.terminate_process(), sidecar.terminate_process()) == (0, 0)


def test_certificate_survives_a_sync_and_is_shared_by_replicas(installation, kube, tmp_path):
    def read_certificates():
        path = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/playhead.{NAMESPACE}"
        return {entry["clientConfig"].get("caBundle") for entry in kube.call_api("GET", path)["webhooks"]}

    expected = read_certificates()
    installation.sync_manifests()
    assert read_certificates() == expected and installation.probe_webhook()

    installation.sync_manifests("replace")  # which removes caBundle
    with installation.create_container("playhead-admission", "admission", tmp_path) as replica:
        wait_until(lambda: "admitting" in replica.read_output())
    wait_until(lambda: read_certificates() == expected and installation.probe_webhook())
    assert {kube.call_api("GET", f"{SECRETS}/playhead-admission-tls")["data"]["tls.crt"]} == expected


def test_edit_is_validated_together_with_the_other_config_map(installation, kube):
    def send_edit(data):
        return kube.send_api_request(
            "POST", CONFIG_MAPS + "?dryRun=All", build_config_map("yunikorn-configs", data)
        )

    invalid = {"custom.yaml": build_queue_file("nonesuch", batch={"vcore": "1"})}
    assert send_edit(invalid).status == 201
    kube.call_api(
        "POST", CONFIG_MAPS, build_config_map("yunikorn-defaults", {"service.policyGroup": "custom"})
    )
    response = send_edit(invalid)
    assert response.status == 400 and "nodesortpolicy" in response.json()["message"]
