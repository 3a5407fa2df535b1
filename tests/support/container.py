"""Runs a container of a rendered pod template under bubblewrap, in place of a kubelet.

The root file system is read-only, and has this machine's Python instead of the image's. The network is this
machine's, so `--listen` is replaced with a free port on loopback.
"""

import base64
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import playhead.cli
from tests.support.chart import create_account_token
from tests.support.kube import find_binary
from tests.support.process import PLAYHEAD
from tests.support.services import find_free_port, skip_unavailable

_ACCOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"


def require_bubblewrap():
    command = [
        find_binary("bwrap"),
        "--unshare-user",
        "--unshare-pid",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
    ]
    result = subprocess.run([*command, "true"], capture_output=True, text=True)
    if result.returncode:
        skip_unavailable(f"bubblewrap cannot create a sandbox: {result.stderr}")


class Container:
    """Containers that are given the same `directory` share the pod's volumes."""

    def __init__(self, plane, deployment, name, directory, port=None):
        self.port = port or find_free_port()
        self._plane, self._directory = plane, directory
        self._namespace = deployment["metadata"]["namespace"]
        self._pod = deployment["spec"]["template"]["spec"]
        containers = self._pod["containers"] + self._pod.get("initContainers", [])
        [self._spec] = (item for item in containers if item["name"] == name)
        directory.mkdir(exist_ok=True)
        self._output_path = directory / f"{name}-{self.port}.txt"

    def __enter__(self):
        listen = f"--listen=127.0.0.1:{self.port}"
        arguments = [listen if item.startswith("--listen=") else item for item in self._spec["args"]]
        command = [find_binary("bwrap"), *self._build_sandbox_options()]
        read_fd, write_fd = os.pipe()
        with self._output_path.open("w") as output:
            self.process = subprocess.Popen(
                [*command, "--info-fd", str(write_fd), *PLAYHEAD, *arguments],
                env=self._build_environment(),
                stdout=output,
                stderr=output,
                pass_fds=[write_fd],
            )
        os.close(write_fd)
        with open(read_fd) as info:
            self.pid = json.load(info)["child-pid"]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self._output_path.read_text())

    def read_output(self):
        """Return the output so far. Fail if the process has exited."""
        output = self._output_path.read_text()
        assert self.process.poll() is None, output
        return output

    def terminate_process(self):
        os.kill(self.pid, signal.SIGTERM)
        return self.process.wait(60)

    def _build_sandbox_options(self):
        context = self._pod["securityContext"]
        options = ["--unshare-user", "--uid", context["runAsUser"], "--gid", context["runAsGroup"]]
        options += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
        options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/data", "--chdir", "/data"]
        for mount in self._spec["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            options += [bind, self._create_volume(mount["name"]), mount["mountPath"]]
        options += ["--ro-bind", self._create_account_volume(), _ACCOUNT_PATH]
        source = Path(playhead.cli.__file__).resolve().parents[1]
        python_paths = [sys.prefix, sys.base_prefix, source, *filter(os.path.isabs, sys.path)]
        for path in ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", *python_paths):
            options += ["--ro-bind-try", path, path]
        if self._spec["securityContext"]["readOnlyRootFilesystem"]:
            options += ["--remount-ro", "/"]
        return map(str, options)

    def _create_volume(self, name):
        [volume] = (item for item in self._pod["volumes"] if item["name"] == name)
        (path := self._directory / name).mkdir(exist_ok=True)
        if "secret" in volume:
            for key, value in self._read_secret(volume["secret"]["secretName"]).items():
                (path / key).write_text(value)
        return path

    def _create_account_volume(self):
        (path := self._directory / f"account-{self.port}").mkdir(exist_ok=True)
        if account := self._pod.get("serviceAccountName"):
            (path / "token").write_text(create_account_token(self._plane, self._namespace, account))
            (path / "ca.crt").write_bytes(self._plane.ca.read_bytes())
            (path / "namespace").write_text(self._namespace)
        return path

    def _build_environment(self):
        environment = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self._plane.port),
        }
        for variable in self._spec.get("env", ()):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                environment[variable["name"]] = self._read_secret(reference["name"])[reference["key"]]
            else:
                environment[variable["name"]] = variable["value"]
        return environment

    def _read_secret(self, name):
        data = self._plane.call_api("GET", f"/api/v1/namespaces/{self._namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}
