"""The rules that protect a running pod from a preemptor, and their wording."""

from enum import IntEnum, auto
from typing import NamedTuple


class ProtectionRule(IntEnum):
    """If the policies give different rules for one pod, the first in this order is reported."""

    OTHER_SCHEDULER = auto()
    DAEMON_SET = auto()
    GUARANTEE = auto()
    GANG = auto()
    NOT_RECLAIMABLE = auto()
    HIGHER_PRIORITY = auto()
    EQUAL_OR_HIGHER_PRIORITY = auto()
    SAME_APPLICATION = auto()
    PREEMPTION_DISABLED = auto()
    OUTSIDE_FENCE = auto()
    OUTSIDE_FULL_QUEUE = auto()
    SAME_GUARANTEE = auto()
    OTHER_QUEUE = auto()


# The singular verb, the plural verb, and the rest of the phrase.
_PHRASES = {
    ProtectionRule.OTHER_SCHEDULER: ("belongs", "belong", "to another scheduler"),
    ProtectionRule.DAEMON_SET: ("belongs", "belong", "to a DaemonSet"),
    ProtectionRule.GUARANTEE: ("is", "are", "in queue {}, which must keep its guarantee"),
    ProtectionRule.GANG: ("belongs", "belong", "to a gang with a member that cannot be evicted"),
    ProtectionRule.NOT_RECLAIMABLE: (
        "uses",
        "use",
        "nothing that is both lacking and guaranteed to queue {}",
    ),
    ProtectionRule.HIGHER_PRIORITY: ("has", "have", "a higher priority"),
    ProtectionRule.EQUAL_OR_HIGHER_PRIORITY: ("has", "have", "an equal or higher priority"),
    ProtectionRule.SAME_APPLICATION: ("belongs", "belong", "to the same application"),
    ProtectionRule.PREEMPTION_DISABLED: ("is", "are", "in queue {}, which has preemption disabled"),
    ProtectionRule.OUTSIDE_FENCE: ("is", "are", "outside queue {}, which is a preemption fence"),
    ProtectionRule.OUTSIDE_FULL_QUEUE: ("is", "are", "outside queue {}, whose max would be exceeded"),
    ProtectionRule.SAME_GUARANTEE: ("shares", "share", "the guarantee of queue {}"),
    ProtectionRule.OTHER_QUEUE: ("is", "are", "outside queue {}"),
}


class Protection(NamedTuple):
    rule: ProtectionRule
    queue_path: str = ""

    def format_phrase(self, pod_count: int) -> str:
        """Return the predicate of a sentence whose subject is `pod_count` pods."""
        singular, plural, rest = _PHRASES[self.rule]
        return f"{singular if pod_count == 1 else plural} {rest.format(self.queue_path)}"
