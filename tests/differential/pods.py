"""Random pods. Names and amounts come from small sets, so that rules often match and limits are exact."""

NAMESPACES = ("differential-a", "differential-b", "differential-c")
NODES = tuple(f"n{index}" for index in range(9))
HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/gpu"
NODE_LABELS = {ZONE: "abc", "rack": ("r1", "r2", ""), "cores": ("4", "16", "016", "many")}
POD_LABELS = {"role": ("web", "db", "cache"), "tier": ("x", "y")}
NAMESPACE_LABELS = {"team": ("red", "blue")}
TAINT_KEYS = ("dedicated", "spot", "node.kubernetes.io/unschedulable")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
RUNTIME_CLASS = "differential"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def generate_labels(rng, choices, probability=0.8):
    return {key: rng.choice(values) for key, values in choices.items() if rng.draw_boolean(probability)}


def generate_expression(rng, choices):
    key, operator = rng.choice(list(choices)), rng.choose_one("In", "In", "NotIn", "Exists", "DoesNotExist")
    return {"key": key, "operator": operator} | (
        {"values": rng.choose_subset(choices[key])} if "In" in operator else {}
    )


def generate_selector(rng, choices):
    if rng.draw_boolean(0.08):
        return {}
    if rng.draw_boolean(0.55):
        return {
            "matchLabels": {
                key: rng.choice(choices[key]) for key in rng.choose_subset(choices, rng.choose_one(1, 1, 2))
            }
        }
    return {"matchExpressions": rng.generate_list(lambda: generate_expression(rng, choices))}


def generate_node_term(rng):
    if rng.draw_boolean(0.04):
        return {}
    if rng.draw_boolean(0.15):
        field = {
            "key": "metadata.name",
            "operator": rng.choose_one("In", "NotIn"),
            "values": [rng.choice(NODES)],
        }
        return {"matchFields": [field]} | rng.sample_fields(
            0.3, matchExpressions=[generate_expression(rng, NODE_LABELS)]
        )
    if rng.draw_boolean(0.2):
        bound = {
            "key": "cores",
            "operator": rng.choose_one("Gt", "Lt"),
            "values": [rng.choose_one("4", "8", "16")],
        }
        return {"matchExpressions": [bound]}
    return {"matchExpressions": rng.generate_list(lambda: generate_expression(rng, NODE_LABELS))}


def _choose_topology_key(rng):
    return rng.choose_one(HOST, HOST, ZONE, ZONE, "rack")


def _add_selector(rng, rule, *merges):
    if rng.draw_boolean(0.05):
        return rule
    if rng.draw_boolean(0.2):  # the server rejects a merged key that the selector has too
        by_role = generate_selector(rng, {"role": POD_LABELS["role"]})
        return rule | {"labelSelector": by_role, rng.choice(merges): ["tier"]}
    return rule | {"labelSelector": generate_selector(rng, POD_LABELS)}


def _generate_pod_term(rng):
    term = {"topologyKey": _choose_topology_key(rng)}
    term |= rng.sample_fields(
        0.25,
        namespaces=rng.choose_subset(NAMESPACES),
        namespaceSelector=generate_selector(rng, NAMESPACE_LABELS),
    )
    return _add_selector(rng, term, "matchLabelKeys", "mismatchLabelKeys")


def _generate_pod_affinity(rng, probability):
    preferred = [{"weight": rng.randint(1, 100), "podAffinityTerm": _generate_pod_term(rng)}]
    required = rng.generate_list(lambda: _generate_pod_term(rng), rng.choose_one(1, 2))
    return rng.sample_fields(probability, **{REQUIRED: required}) | rng.sample_fields(
        0.1, **{PREFERRED: preferred}
    )


def _generate_spread_constraint(rng, key):
    rule = {"topologyKey": key, "maxSkew": rng.choose_one(1, 1, 1, 2), "whenUnsatisfiable": "ScheduleAnyway"}
    if rng.draw_boolean(0.85):
        rule |= {"whenUnsatisfiable": "DoNotSchedule"} | rng.sample_fields(0.25, minDomains=rng.randint(1, 5))
    policies = {
        name: rng.choose_one("Honor", "Ignore") for name in ("nodeAffinityPolicy", "nodeTaintsPolicy")
    }
    return _add_selector(rng, rule | rng.sample_fields(0.5, **policies), "matchLabelKeys")


def _generate_toleration(rng):
    match = rng.choose_one({"operator": "Exists"}, {"operator": "Equal", "value": "yes"}, {"value": "no"}, {})
    key = {} if match == {"operator": "Exists"} and rng.draw_boolean(0.3) else {"key": rng.choice(TAINT_KEYS)}
    return key | match | rng.sample_fields(0.4, effect=rng.choice(EFFECTS))


def _generate_container(rng, name, port_probability):
    requests = rng.sample_fields(0.5, cpu=rng.choose_one("0", "250m", "500m", "1", "1", "2", "0.1m"))
    requests |= rng.sample_fields(0.4, memory=rng.choose_one("512Mi", "1Gi", "1.5Gi", "2Gi", "1e9", "0.1Ki"))
    requests |= rng.sample_fields(0.05, **{"ephemeral-storage": rng.choose_one("1Gi", "6Gi")})
    limits = rng.sample_fields(0.06, **{GPU: rng.choose_one("0", "1", "2")})
    if "memory" in requests:
        limits |= rng.sample_fields(0.12, **{"hugepages-2Mi": rng.choose_one("2Mi", "4Mi")})
    resources = (
        {"limits": requests | limits} if rng.draw_boolean(0.1) else {"requests": requests, "limits": limits}
    )
    port = {"containerPort": 80, "hostPort": rng.choose_one(80, 80, 443)}
    port |= rng.sample_fields(
        0.3, protocol=rng.choose_one("TCP", "UDP"), hostIP=rng.choose_one("0.0.0.0", "10.0.0.1", "10.0.0.2")
    )
    return {"name": name, "image": "pause", "resources": resources} | rng.sample_fields(
        port_probability, ports=[port]
    )


def _generate_resources(rng):
    if rng.draw_boolean(0.08):
        pod_requests = {"cpu": rng.choose_one("1", "3")} | rng.sample_fields(
            0.5, memory=rng.choose_one("1Gi", "5Gi")
        )
        main = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}}
        return {"containers": [main], "resources": {"requests": pod_requests}}
    spec = {"containers": [_generate_container(rng, "main", 0.25)]}
    if rng.draw_boolean(0.2):
        spec["containers"].append(_generate_container(rng, "second", 0))
    if rng.draw_boolean(0.25):
        spec["initContainers"] = [
            _generate_container(rng, f"init-{index}", 0.3) | rng.sample_fields(0.5, restartPolicy="Always")
            for index in range(rng.randint(1, 3))
        ]
    return spec


def generate_pod(rng, name, is_bound=False):
    """Anti-affinity is rarer if `is_bound`, since a bound pod's terms apply to every probe."""
    required = {"nodeSelectorTerms": rng.generate_list(lambda: generate_node_term(rng))}
    preferred = [{"weight": rng.randint(1, 100), "preference": generate_node_term(rng)}]
    affinity = {
        "nodeAffinity": rng.sample_fields(0.2, **{REQUIRED: required, PREFERRED: preferred}),
        "podAffinity": _generate_pod_affinity(rng, 0.15),
        "podAntiAffinity": _generate_pod_affinity(rng, 0.1 if is_bound else 0.2),
    }
    spec = _generate_resources(rng) | {"affinity": affinity}
    spec["schedulerName"] = rng.choose_one("oracle", "another") if is_bound else "oracle"
    spec |= rng.sample_fields(
        0.1, runtimeClassName=RUNTIME_CLASS, nodeSelector=generate_labels(rng, NODE_LABELS, 0.35)
    )
    spec |= rng.sample_fields(0.5, tolerations=rng.generate_list(lambda: _generate_toleration(rng), 3))
    if rng.draw_boolean(0.2):
        spec["tolerations"] = [{"operator": "Exists"}]
    if rng.draw_boolean(0.3):
        spec["topologySpreadConstraints"] = [
            _generate_spread_constraint(rng, key) for key in rng.choose_subset((HOST, ZONE, "rack"))
        ]
    namespace = rng.choices(NAMESPACES, (6, 2, 1))[0]
    metadata = {"name": name, "namespace": namespace, "labels": generate_labels(rng, POD_LABELS)}
    return {"kind": "Pod", "metadata": metadata, "spec": spec}


def generate_resize_status(rng, spec):
    """Return the status that a kubelet writes during an in-place resize of `spec`."""

    def generate_container_status(container):
        requested = container["resources"].get("limits", {}) | container["resources"].get("requests", {})
        actual, allocated = (requested | {"cpu": rng.choose_one("250m", "1", "3")} for _ in range(2))
        return {"name": container["name"], "resources": {"requests": actual}, "allocatedResources": allocated}

    pending = {
        "type": "PodResizePending",
        "status": "True",
        "reason": rng.choose_one("Infeasible", "Deferred"),
    }
    return {
        "containerStatuses": [generate_container_status(container) for container in spec["containers"]],
        "initContainerStatuses": [
            generate_container_status(container) for container in spec.get("initContainers", ())
        ],
    } | rng.sample_fields(0.6, conditions=[pending])
