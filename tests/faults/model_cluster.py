"""An in-memory API server. Like the real one, it checks a binding's preconditions and not its fit."""

from datetime import UTC, datetime

import msgspec

from playhead.events.base import SECOND
from playhead.kube.api.operations import WriteResponse

encode, decode = msgspec.json.encode, msgspec.json.decode


def get_name(item):
    return item["metadata"]["name"]


def get_uid(item):
    return item["metadata"]["uid"]


def get_node_name(pod):
    return pod["spec"].get("nodeName")


def get_cpu_request(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def is_terminated(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_playhead_pod(pod):
    placeholder = "playhead/placeholder" in pod["metadata"]["labels"]
    return pod["spec"]["schedulerName"] == "playhead" and not placeholder


def get_condition(pod, kind="PodScheduled"):
    return next((entry for entry in pod["status"].get("conditions", ()) if entry["type"] == kind), {})


class ModelCluster:
    """Every pod is in one namespace. A watch is a position in `frames`."""

    def __init__(self, time):
        self.objects = {"namespaces": {}, "nodes": {}, "pods": {}, "poddisruptionbudgets": {}}
        self.frames = {kind: [] for kind in self.objects}
        self.nodes, self.pods = self.objects["nodes"], self.objects["pods"]
        self.version = 0
        self.on_bind = self.on_fail = self.on_evict = lambda pod: None
        self._time = time
        self._events = set()
        self._grace_ends = {}
        for name in ("default", "kube-system"):
            self.create_object("namespaces", {"metadata": {"name": name}})

    def create_object(self, kind, item):
        item = decode(encode(item))
        item.setdefault("status", {})
        item["metadata"] |= {
            "uid": f"{get_name(item)}.{self.version}",
            "creationTimestamp": self._format_timestamp(),
        }
        self.objects[kind][get_name(item)] = item
        self.publish_change(kind, item, "ADDED")

    def publish_change(self, kind, item, change="MODIFIED"):
        self.version += 1
        item["metadata"]["resourceVersion"] = str(self.version)
        self.frames[kind].append(encode({"type": change, "object": item}))

    def remove_object(self, kind, name):
        self.publish_change(kind, self.objects[kind].pop(name), "DELETED")

    def list_objects(self, kind):
        return [encode(item) for _, item in sorted(self.objects.get(kind, {}).items())]

    def list_active_pods(self):
        return [pod for pod in self.pods.values() if not is_terminated(pod)]

    def finish_pod(self, pod, phase="Succeeded"):
        pod["status"]["phase"] = phase
        self.publish_change("pods", pod)

    def delete_pod(self, pod, grace_seconds=30):
        """Delete `pod`. A running pod is terminating, and keeps its resources, for `grace_seconds`."""
        if not grace_seconds or not get_node_name(pod) or is_terminated(pod):
            self.remove_object("pods", get_name(pod))
        elif "deletionTimestamp" not in pod["metadata"]:
            pod["metadata"]["deletionTimestamp"] = self._format_timestamp(grace_seconds)
            self._grace_ends[get_name(pod), get_uid(pod)] = self._time.now + grace_seconds * SECOND
            self.publish_change("pods", pod)

    def end_grace_periods(self):
        for name, uid in [key for key, end in self._grace_ends.items() if end <= self._time.now]:
            del self._grace_ends[name, uid]
            if name in self.pods and get_uid(self.pods[name]) == uid:
                self.remove_object("pods", name)

    def handle_call(self, call):
        body = decode(encode(call.body))
        match call.method, call.path.partition("/namespaces/default/")[2].split("/"):
            case "POST", ["events"]:
                repeated = get_name(body) in self._events
                self._events.add(get_name(body))
                return WriteResponse(409 if repeated else 201)
            case "POST", ["pods"]:
                if get_name(body) in self.pods:
                    return WriteResponse(409, "already exists")
                body["metadata"]["namespace"] = "default"
                self.create_object("pods", _remove_nulls(body))
                return WriteResponse(201)
            case _, ["pods", name, *_] if name not in self.pods:
                return WriteResponse(404, "not found")
            case "POST", ["pods", name, "binding"]:
                return self._bind_pod(self.pods[name], body)
            case "PATCH", ["pods", name, "status"]:
                return self._patch_status(self.pods[name], body)
            case "DELETE", ["pods", name]:
                if not _meets_preconditions(self.pods[name], body.get("preconditions", {})):
                    return WriteResponse(409, "Precondition failed")
                if is_playhead_pod(self.pods[name]):
                    self.on_evict(self.pods[name])
                self.delete_pod(self.pods[name], body.get("gracePeriodSeconds", 30))
                return WriteResponse(200)
        raise AssertionError(f"the model does not serve {call.method} {call.path}")

    def _bind_pod(self, pod, body):
        if not _meets_preconditions(pod, body["metadata"]):
            return WriteResponse(409, "Precondition failed")
        if get_node_name(pod) or "deletionTimestamp" in pod["metadata"]:
            return WriteResponse(409, "already assigned, or being deleted")
        pod["spec"]["nodeName"] = body["target"]["name"]
        _merge_annotations(pod, body)
        _set_condition(pod, {"type": "PodScheduled", "status": "True"})
        self.publish_change("pods", pod)
        self.on_bind(pod)
        return WriteResponse(201)

    def _patch_status(self, pod, body):
        if not _meets_preconditions(pod, body["metadata"], ["resourceVersion"]):
            return WriteResponse(409, "the object has been modified")
        if not _meets_preconditions(pod, body["metadata"], ["uid"]):
            return WriteResponse(422, "metadata.uid is immutable")
        before, status = encode(pod), body.get("status", {})
        _merge_annotations(pod, body)
        for entry in status.pop("conditions", ()):
            _set_condition(pod, get_condition(pod, entry["type"]) | entry)
        pod["status"] |= status
        if changed := encode(pod) != before:
            self.publish_change("pods", pod)
        if status.get("phase") == "Failed":
            self.on_fail(pod)
        return WriteResponse(200, changed=changed)

    def _format_timestamp(self, offset_seconds=0):
        return datetime.fromtimestamp(self._time.now // SECOND + offset_seconds, UTC).strftime(
            "%Y-%m-%dT%H:%M:%SZ"
        )


def _meets_preconditions(pod, preconditions, keys=("uid", "resourceVersion")):
    return all(preconditions[key] == pod["metadata"][key] for key in keys if key in preconditions)


def _merge_annotations(pod, body):
    pod["metadata"].setdefault("annotations", {}).update(body["metadata"].get("annotations", {}))


def _set_condition(pod, condition):
    conditions = {existing["type"]: existing for existing in pod["status"].get("conditions", ())}
    pod["status"]["conditions"] = list((conditions | {condition["type"]: condition}).values())


def _remove_nulls(value):
    if isinstance(value, dict):
        return {key: _remove_nulls(item) for key, item in value.items() if item is not None}
    return [_remove_nulls(item) for item in value] if isinstance(value, list) else value
