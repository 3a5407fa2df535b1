"""kube-scheduler, with an extender that records the feasible nodes and rejects them all."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple

from tests.differential.pods import NAMESPACES
from tests.differential.server import get_collection_path, get_object_path, map_concurrently

_UNBOUND = "?fieldSelector=spec.nodeName%3D"
_TIMEOUT_SECONDS = 120


class OracleResult(NamedTuple):
    pod: dict  # as the server returned it
    claims: list  # created for its ephemeral volumes
    nodes: frozenset
    message: str  # why the other nodes do not fit


class _Extender(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        filter_request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.feasible_nodes.setdefault(
            filter_request["Pod"]["metadata"]["uid"], filter_request["NodeNames"]
        )
        body = b'{"NodeNames":[]}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Oracle:
    def __init__(self, server):
        self._server = server
        self._plane = server.plane
        self._query_counter = count()

    def __enter__(self):
        self._extender = ThreadingHTTPServer(("127.0.0.1", 0), _Extender)
        self._extender.feasible_nodes = {}
        threading.Thread(target=self._extender.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self._extender.server_port}"
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self._plane.kubeconfig), "qps": 10_000, "burst": 10_000},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "podInitialBackoffSeconds": 3600,  # each probe is attempted once
            "podMaxBackoffSeconds": 3600,
            "profiles": [
                {"schedulerName": "oracle", "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}
            ],
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
        }
        path = self._plane.directory / "oracle.json"
        path.write_text(json.dumps(config))
        gates = "--feature-gates=SchedulerPopFromBackoffQ=false"
        self._plane.launch_component("kube-scheduler", f"--config={path}", "--secure-port=0", gates)
        return self

    def __exit__(self, *_):
        self._plane.stop_component("kube-scheduler")
        self._extender.shutdown()
        self._extender.server_close()

    def evaluate_probes(self, probes, delay):
        """Wait `delay` seconds for kube-scheduler's caches to sync, before and after creating the claims."""
        time.sleep(delay)
        query_index = next(self._query_counter)
        created = map_concurrently(lambda probe: self._create_probe(probe, query_index), probes)
        if gated := [pod for pod, claims in created if claims]:
            time.sleep(delay)
            remove_gates_patch = {"spec": {"schedulingGates": None}}
            map_concurrently(
                lambda pod: self._plane.call_api("PATCH", get_object_path(pod), remove_gates_patch), gated
            )
        evaluated = self._wait_for_conditions()
        map_concurrently(
            lambda name: self._plane.call_api("DELETE", get_collection_path("Pod", name) + _UNBOUND),
            NAMESPACES,
        )
        map_concurrently(self._server.delete_object, [claim for _, claims in created for claim in claims])
        feasible_nodes, self._extender.feasible_nodes = self._extender.feasible_nodes, {}
        results = []
        for pod, claims in created:
            uid = pod["metadata"]["uid"]
            results.append(
                OracleResult(
                    evaluated[uid],
                    claims,
                    frozenset(feasible_nodes.get(uid, ())),
                    _get_scheduling_message(evaluated[uid]),
                )
            )
        return results

    def _create_probe(self, probe, query_index):
        """A pod with an ephemeral volume is gated until its claim, which needs the pod's UID, exists."""
        name, namespace = f"{probe['metadata']['name']}-{query_index}", probe["metadata"]["namespace"]
        ephemeral = [volume for volume in probe["spec"].get("volumes", ()) if "ephemeral" in volume]
        spec = probe["spec"] | ({"schedulingGates": [{"name": "claims"}]} if ephemeral else {})
        pod = self._server.create_object(
            probe | {"metadata": probe["metadata"] | {"name": name}, "spec": spec}
        )
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
        claims = []
        for volume in ephemeral:
            uid = pod["metadata"]["uid"] if volume["name"] == "owned" else "of-an-older-pod"
            metadata = {"name": f"{name}-{volume['name']}", "namespace": namespace}
            metadata["ownerReferences"] = [owner | {"uid": uid}]
            claim = {"kind": "PersistentVolumeClaim", "metadata": metadata}
            claims.append(self._server.create_object(claim | volume["ephemeral"]["volumeClaimTemplate"]))
        return pod, claims

    def _wait_for_conditions(self):
        """The condition is written after the extender's call, or with no call if no node fits."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            pods = self._plane.call_api("GET", get_collection_path("Pod") + _UNBOUND)["items"]
            if all(_get_scheduling_message(pod) is not None for pod in pods):
                return {pod["metadata"]["uid"]: pod | {"kind": "Pod"} for pod in pods}
            assert time.monotonic() < deadline, (
                f"kube-scheduler set no condition: see {self._plane.directory}"
            )
            time.sleep(0.1)


def _get_scheduling_message(pod):
    for condition in pod["status"].get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["reason"] != "SchedulingGated":
            return condition.get("message", "")
    return None
