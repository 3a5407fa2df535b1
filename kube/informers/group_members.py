"""Indexes the observed pods by PodGroup, including ended pods and those of other schedulers."""

from collections import Counter
from typing import NamedTuple

from playhead.kube.convert import pod_groups
from playhead.kube.models.core import Pod


class MemberState(NamedTuple):
    phase: str
    is_bound: bool  # False for a deleted pod that has ended, which must not complete its group
    is_managed: bool  # False for another scheduler's pod


class SucceededMember(NamedTuple):
    name: str
    task_name: str
    created_at: str


class GroupMembers:
    def __init__(self) -> None:
        self.states: dict[str, MemberState] = {}  # by UID
        self.state_counts: Counter[MemberState] = Counter()
        self.succeeded: dict[str, SucceededMember] = {}  # by UID; excludes terminating pods


class GroupMemberIndex:
    def __init__(self) -> None:
        self.by_group: dict[str, GroupMembers] = {}  # by application id
        self.changed_groups: dict[str, None] = {}  # cleared by the caller
        self._group_by_uid: dict[str, str] = {}

    def clear_pods(self) -> None:
        self.by_group.clear()
        self.changed_groups.clear()
        self._group_by_uid.clear()

    def remove_pod(self, uid: str) -> None:
        if (group := self._group_by_uid.pop(uid, None)) is None:
            return
        members = self.by_group[group]
        members.state_counts[members.states.pop(uid)] -= 1
        members.succeeded.pop(uid, None)
        self.changed_groups[group] = None
        if not members.states:
            del self.by_group[group]

    def update_pod(self, pod: Pod, is_managed: bool) -> None:
        metadata = pod.metadata
        self.remove_pod(metadata.uid)
        if (membership := pod_groups.get_group_membership(metadata)) is None:
            return
        group = self._group_by_uid[metadata.uid] = membership[0]
        members = self.by_group.get(group) or self.by_group.setdefault(group, GroupMembers())
        phase = pod.status.phase
        is_deleted = metadata.deletion_timestamp is not None and phase in ("Succeeded", "Failed")
        state = MemberState(phase, bool(pod.spec.node_name) and not is_deleted, is_managed)
        members.states[metadata.uid] = state
        members.state_counts[state] += 1
        self.changed_groups[group] = None
        if is_managed and pod_groups.has_succeeded(pod):
            members.succeeded[metadata.uid] = SucceededMember(
                metadata.name, pod_groups.get_task_name(metadata), metadata.creation_timestamp or ""
            )
