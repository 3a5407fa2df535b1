"""A real etcd and kube-apiserver as plain processes on loopback. There is no kubelet."""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import pytest
import urllib3
from Crypto.PublicKey import RSA

from tests.support.services import CACHE, find_free_port, skip_unavailable

PACKAGES = "kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm docker-compose"
_MAX_CONCURRENT_REQUESTS = 16


def find_binary(name):
    # bubblewrap has a separate prefix, so that installing it does not replace binaries that are in use.
    prefix, packages = ("bubblewrap", "bubblewrap") if name == "bwrap" else ("kubernetes", PACKAGES)
    install_directory = Path(CACHE) / prefix
    path = install_directory / "bin" / name
    if not path.exists() and shutil.which("micromamba"):
        install_directory.parent.mkdir(parents=True, exist_ok=True)
        with open(install_directory.parent / f"{prefix}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                command = [
                    "micromamba",
                    "create",
                    "-y",
                    "-p",
                    install_directory,
                    "-c",
                    "conda-forge",
                    *packages.split(),
                ]
                subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    found = str(path) if path.exists() else shutil.which(name)
    return found or skip_unavailable(f"{name} is not on PATH, and micromamba could not install it")


def build_node_object(name, labels=None, gpu=None, **capacity):
    capacity = {"cpu": "8", "memory": "64Gi", "pods": "110"} | {k: str(v) for k, v in capacity.items()}
    if gpu is not None:
        capacity["nvidia.com/gpu"] = str(gpu)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "status": {"capacity": capacity, "allocatable": capacity},
    }


def build_pod_object(
    name, cpu="1", gpu=0, app=None, labels=None, namespace="default", scheduler="playhead", **spec
):
    resources = {"requests": {"cpu": str(cpu)}}
    if gpu:
        resources["limits"] = {"nvidia.com/gpu": str(gpu)}
    labels = (labels or {}) | ({"applicationId": app} if app else {})
    container = {"name": "main", "image": "pause", "resources": resources}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"schedulerName": scheduler, "containers": [container]} | spec,
    }


def get_pod_path(name, namespace="default"):
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


class ControlPlane:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.token = secrets.token_hex(16)
        self.port = find_free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca = self.directory / "certs" / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("kubeconfig", self.url)
        self.processes = {}
        self._etcd = f"http://127.0.0.1:{find_free_port()}"
        self._http = urllib3.PoolManager(
            maxsize=_MAX_CONCURRENT_REQUESTS, ca_certs=str(self.ca), retries=False, timeout=120
        )

    def __enter__(self):
        try:
            self._start_servers()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            self.stop_component(name)

    def _start_servers(self):
        (self.directory / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.directory / "accounts.key").write_bytes(RSA.generate(2048).export_key())
        peer = f"http://127.0.0.1:{find_free_port()}"
        self.launch_component(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.start_apiserver()

    def launch_component(self, name, *flags):
        with open(self.directory / f"{name}.log", "ab") as output:
            process = subprocess.Popen([find_binary(name), *flags], stdout=output, stderr=output)
        self.processes[name] = process
        return process

    def stop_component(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def start_apiserver(self):
        process = self.launch_component(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            f"--cert-dir={self.ca.parent}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--token-auth-file={self.directory / 'tokens'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.directory / 'accounts.key'}",
            f"--service-account-signing-key-file={self.directory / 'accounts.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--feature-gates=WatchList=false",  # it needs a newer etcd than conda-forge has
        )
        deadline = time.monotonic() + 180
        while not self._is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                tail = (self.directory / "kube-apiserver.log").read_text()[-3000:]
                raise RuntimeError(f"kube-apiserver did not start:\n{tail}")
            time.sleep(0.1)

    def _is_ready(self):
        paths = ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system")
        try:
            return all(self.send_api_request("GET", path).status == 200 for path in paths)
        except (urllib3.exceptions.HTTPError, OSError):
            return False

    def restart_apiserver(self):
        self.stop_component("kube-apiserver")
        self.start_apiserver()

    def build_kube_scheduler_command(self, name="default-scheduler"):
        """Return the command for a kube-scheduler with the profile `name` and no effective rate limit."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 100_000, "burst": 100_000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": name}],
        }
        (self.directory / "scheduler.json").write_text(json.dumps(config))
        return [
            find_binary("kube-scheduler"),
            f"--config={self.directory / 'scheduler.json'}",
            "--secure-port=0",
        ]

    def start_kube_scheduler(self, name="default-scheduler"):
        return self.launch_component("kube-scheduler", *self.build_kube_scheduler_command(name)[1:])

    def start_controller_manager(self, controllers="job"):
        flags = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        return self.launch_component("kube-controller-manager", *flags, f"--controllers={controllers}")

    def write_kubeconfig(self, name, url, token=None):
        cluster = {"server": url} | ({"certificate-authority": str(self.ca)} if "https" in url else {})
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token or self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.directory / name).write_text(json.dumps(config))
        return self.directory / name

    @cached_property
    def scheduler_token(self):
        """The chart's service account token, so that every test of `playhead run` checks its permissions."""
        from tests.support.chart import grant_permissions

        return grant_permissions(self)

    @cached_property
    def scheduler_kubeconfig(self):
        return self.write_kubeconfig("playhead", self.url, self.scheduler_token)

    def send_api_request(self, method, path, body=None):
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        return self._http.request(method, self.url + path, body=data, headers=headers)

    def call_api(self, method, path, body=None):
        response = self.send_api_request(method, path, body)
        assert response.status < 300, f"{method} {path}: {response.status} {response.data[:1000]}"
        return json.loads(response.data)

    def create_object(self, item):
        """Create `item`, which is a Pod, Node or Namespace."""
        scope = f"namespaces/{item['metadata'].get('namespace', 'default')}/" if item["kind"] == "Pod" else ""
        return self.call_api("POST", f"/api/v1/{scope}{item['kind'].lower()}s", item)

    def create_objects(self, items):
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as executor:
            return list(executor.map(self.create_object, items))

    def add_namespace(self, name, **metadata):
        """Create the namespace if it is missing. It is never deleted: no controller would finalize it."""
        body = {"metadata": {"name": name} | metadata}
        assert self.send_api_request("POST", "/api/v1/namespaces", body).status in (201, 409)

    def add_node(self, name, **fields):
        return self.create_object(build_node_object(name, **fields))

    def add_pod(self, name, **fields):
        return self.create_object(build_pod_object(name, **fields))

    def get_pod(self, name, namespace="default"):
        return self.call_api("GET", get_pod_path(name, namespace))

    def get_pod_node(self, name, namespace="default"):
        return self.get_pod(name, namespace)["spec"].get("nodeName")

    def get_pod_condition(self, name, kind="PodScheduled", namespace="default"):
        conditions = self.get_pod(name, namespace)["status"].get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == kind), {})

    def list_pods(self):
        return self.call_api("GET", "/api/v1/pods")["items"]

    def list_nodes(self):
        return self.call_api("GET", "/api/v1/nodes")["items"]

    def list_kube_events(self, pod=None):
        events = self.call_api("GET", "/apis/events.k8s.io/v1/events")["items"]
        return [event for event in events if pod in (None, event["regarding"].get("name"))]

    def bind_pod(self, name, node, namespace="default"):
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
        self.call_api("POST", get_pod_path(name, namespace) + "/binding", binding)

    def set_phase(self, name, phase, namespace="default"):
        self.call_api("PATCH", get_pod_path(name, namespace) + "/status", {"status": {"phase": phase}})

    def delete_pod(self, name, namespace="default"):
        """Delete the pod with no grace period, as a kubelet does after its containers exit."""
        self.call_api("DELETE", get_pod_path(name, namespace) + "?gracePeriodSeconds=0")

    def delete_test_objects(self):
        for name in self.processes.keys() - {"etcd", "kube-apiserver"}:
            self.stop_component(name)
        for namespace in self.call_api("GET", "/api/v1/namespaces")["items"]:
            scope = f"namespaces/{namespace['metadata']['name']}"
            self.call_api("DELETE", f"/apis/batch/v1/{scope}/jobs?propagationPolicy=Background")
            self.call_api("DELETE", f"/api/v1/{scope}/pods", {"gracePeriodSeconds": 0})
            self.call_api("DELETE", f"/api/v1/{scope}/events")
        for pod in self.list_pods():  # deletion is blocked by a finalizer
            path = get_pod_path(pod["metadata"]["name"], pod["metadata"]["namespace"])
            self.send_api_request("PATCH", path, {"metadata": {"finalizers": None}})
        self.call_api("DELETE", "/api/v1/nodes")


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp(f"kube-{os.getpid()}")) as plane:
        yield plane


@pytest.fixture
def kube(control_plane):
    """The shared control plane, with no pod, node, job or event."""
    control_plane.delete_test_objects()
    return control_plane


@pytest.fixture
def proxy(kube):
    from tests.support.fault_proxy import FaultProxy

    with FaultProxy(kube) as proxy:
        yield proxy
