"""The features that a node must declare to run a pod, as kube-scheduler 1.37 infers them."""

from playhead.kube.models.core import Node, PodSpec

_RESTART_ALL_CONTAINERS = "RestartAllContainersOnContainerExits"
_HOST_NETWORK_USER_NAMESPACE = "UserNamespacesHostNetworkSupport"
_BIND_MOUNT_OPTIONS = "VolumeBindMountOptions"
_FEATURES = (_RESTART_ALL_CONTAINERS, _HOST_NETWORK_USER_NAMESPACE, _BIND_MOUNT_OPTIONS)


def get_declared_features(node: Node) -> tuple[str, ...]:
    """Return the declared features of `node` that a pod can require."""
    return tuple(feature for feature in _FEATURES if feature in node.status.declared_features)


def infer_required_features(spec: PodSpec) -> tuple[str, ...]:
    containers = (*(spec.containers or ()), *spec.init_containers)
    is_required = {
        _RESTART_ALL_CONTAINERS: any(
            rule.action == "RestartAllContainers"
            for container in containers
            for rule in container.restart_policy_rules
        ),
        _HOST_NETWORK_USER_NAMESPACE: spec.host_network and spec.host_users is False,
        _BIND_MOUNT_OPTIONS: any(
            mount.bind_mount_options for container in containers for mount in container.volume_mounts
        ),
    }
    return tuple(feature for feature in _FEATURES if is_required[feature])
