import json

from tests.support.kube import build_node_object, build_pod_object
from tests.support.process import wait_until

DEPTH = 5000


def create_nested_object(kube, path, item):
    """Build the body as text, since `json` cannot encode DEPTH levels of nesting."""
    fields = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    item["metadata"]["managedFields"] = [fields | {"fieldsV1": {"f:metadata": {"f:x": "DEEP"}}}]
    item["metadata"]["annotations"] = {"brackets": '\\"' + "{[" * 100}
    body = json.dumps(item).replace('"DEEP"', '{"f:a":' * DEPTH + "{}" + "}" * DEPTH)
    headers = {"Authorization": f"Bearer {kube.token}", "Content-Type": "application/json"}
    response = kube._http.request("POST", kube.url + path, body=body, headers=headers)
    assert (response.status, response.data.count(b'"f:a"')) == (201, DEPTH)


def test_pods_with_deeply_nested_managed_fields_are_scheduled(kube, run_playhead):
    pods = "/api/v1/namespaces/default/pods"

    def contains_text(name, text):
        return text in kube.send_api_request("GET", f"{pods}/{name}").data

    try:
        create_nested_object(kube, "/api/v1/nodes", build_node_object("n1", cpu=2))
        create_nested_object(kube, pods, build_pod_object("listed"))
        playhead = run_playhead(kube)
        create_nested_object(kube, pods, build_pod_object("watched"))
        create_nested_object(kube, pods, build_pod_object("too-large", cpu=3))
        wait_until(
            lambda: (
                contains_text("listed", b'"nodeName":"n1"') and contains_text("watched", b'"nodeName":"n1"')
            )
        )
        wait_until(lambda: contains_text("too-large", b"Unschedulable"))
        assert playhead.get_http_status() == 200
    finally:  # `delete_test_objects` could not parse them
        kube.send_api_request("DELETE", pods, {"gracePeriodSeconds": 0})
        kube.send_api_request("DELETE", "/api/v1/nodes")
