"""Converts Alibaba's 2023 GPU cluster trace to producer events, or to Kubernetes objects.

    python benchmarks/openb.py DIRECTORY [--at-once] > openb.jsonl

DIRECTORY has two files from github.com/alibaba/clusterdata, cluster-trace-gpu-v2023/csv. Credit: Weng, Yang,
Yu, Wang, Tang, Yang and Zhang, "Beware of Fragmentation", USENIX ATC 2023.
A pod that requests a fraction of one GPU gets the whole GPU here. Each QoS class is a queue.
"""

import argparse
import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

NODES = "openb_node_list_all_node.csv"
PODS = "openb_pod_list_gpuspec33.csv"
GPU = "nvidia.com/gpu"
MODEL = "alibabacloud.com/gpu-card-model"

Object = dict[str, Any]
Row = dict[str, str]


def generate_producer_events(directory: str | Path, at_once: bool = False) -> Iterator[Object]:
    """With `at_once`, every pod is submitted at the start and none finishes."""
    for row in _read_rows(directory, NODES):
        yield {
            "type": "NodeAdded",
            "node": row["sn"],
            "capacity": _get_capacity(row),
            "labels": _get_labels(row),
        }
    for row in _read_rows(directory, PODS):
        event: Object = {
            "type": "PodSubmitted",
            "pod": row["name"],
            "queue": f"root.{row['qos'].lower()}",
            "requests": _get_resources(row, "num_gpu"),
        }
        if row["gpu_spec"]:
            event["affinity"] = [[_build_model_requirement(row)]]
        if not at_once:
            started = int(row["scheduled_time"] or row["creation_time"])
            event["at"] = int(row["creation_time"])
            event["runs_for"] = max(int(row["deletion_time"]) - started, 0)
        yield event


def build_kube_objects(
    directory: str | Path, namespace: str = "default", scheduler_name: str = "playhead"
) -> tuple[list[Object], list[Object]]:
    """Return the trace in `directory` as Node and Pod objects."""
    nodes = [_build_node(row) for row in _read_rows(directory, NODES)]
    return nodes, [_build_pod(row, namespace, scheduler_name) for row in _read_rows(directory, PODS)]


def _build_node(row: Row) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": row["sn"], "labels": {"kubernetes.io/hostname": row["sn"], **_get_labels(row)}},
        "status": {
            "capacity": _get_capacity(row),
            "allocatable": _get_capacity(row),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def _build_pod(row: Row, namespace: str, scheduler_name: str) -> Object:
    requests = _get_resources(row, "num_gpu")
    resources = {"requests": requests} | ({"limits": {GPU: requests[GPU]}} if GPU in requests else {})
    spec: Object = {
        "schedulerName": scheduler_name,
        "containers": [{"name": "main", "image": "pause", "resources": resources}],
    }
    if row["gpu_spec"]:
        terms = {"nodeSelectorTerms": [{"matchExpressions": [_build_model_requirement(row)]}]}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    metadata = {"name": row["name"], "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _read_rows(directory: str | Path, name: str) -> list[Row]:
    with Path(directory, name).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _get_resources(row: Row, gpu_column: str) -> dict[str, str]:
    gpus = {GPU: row[gpu_column]} if int(row[gpu_column]) else {}
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", **gpus}


def _get_capacity(row: Row) -> dict[str, str]:
    return {**_get_resources(row, "gpu"), "pods": "110"}


def _get_labels(row: Row) -> dict[str, str]:
    return {MODEL: row["model"]} if row["model"] else {}


def _build_model_requirement(row: Row) -> Object:
    return {"key": MODEL, "operator": "In", "values": sorted(set(row["gpu_spec"].split("|")))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--at-once", action="store_true", help="submit all pods at the start, and finish none"
    )
    options = parser.parse_args()
    if missing := [name for name in (NODES, PODS) if not (options.directory / name).is_file()]:
        parser.error(f"{options.directory} has no {missing[0]}")
    for event in generate_producer_events(options.directory, options.at_once):
        print(json.dumps(event))


if __name__ == "__main__":
    main()
