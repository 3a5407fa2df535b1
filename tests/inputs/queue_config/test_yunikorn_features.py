"""Queue files that use each feature of YuniKorn's documented examples load with the documented meaning."""

from textwrap import indent

import pytest

from playhead.common.errors import BadInput
from playhead.events.queues import Acl, PlacementRule, Quota, RuleFilter, UserLimit
from playhead.inputs.queue_config.loader import read_queue_file

QUOTAS_WITHOUT_ROOT = """\
partitions:
  - name: default
    preemption:
      quotapreemptionenabled: true
    queues:
      - name: genomics
        maxapplications: 30
        properties:
          quota.preemption.delay: 20m
        resources:
          guaranteed:
            {memory: 3G, vcore: 1500m}
          max:
            memory: 2T
            vcore: 96
        queues:
          - name: align
            maxapplications: 7
            resources:
              max: {memory: 640Mi, vcore: 3}
"""
PRIORITIES_AND_TEMPLATE = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: labs
            properties:
              priority.policy: "fence"
              priority.offset: "-250"# no space before this comment
              preemption.policy: fence
              preemption.delay: 45s
              team: optics
            queues:
              - name: urgent
                parent: false
                properties:
                  priority.offset: "40"
              - name: routine
          - name: guests
            parent: true
            childtemplate:
              maxapplications: 4
              properties:
                application.sort.policy: fair
              resources:
                guaranteed: {vcore: 2}
                max: {vcore: 6}
"""
ACLS_AND_RULES = """\
partitions:
  - name: default
    placementrules:
      - name: Provided
        create: false
      - name: User
        create: true
        parent:
          name: fixed
          value: root.homes
        filter:
          type: allow
          groups:
            - physics
            - chemistry
      - name: tag
        value: namespace
        create: true
        parent:
          name: tag
          value: namespace.parentqueue
      - name: fixed
        value: root.overflow
    queues:
      - name: root
        adminacl: "ops oncall"
        queues:
          - name: homes
            parent: true
            submitacl: " physics,chemistry"
          - name: overflow
            submitacl: ida,max
"""
LIMITS = """\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        limits:
          - limit: "two named users"
            users:
              - ida
              - max@lab.example
            maxresources: { memory: 6G, vcore: 3, gpu: 2 }
            maxapplications: 5
          - limit:
            groups:
              - physics
            maxapplications: 9
          - limit: all other groups together
            groups:
              - "*"
            maxapplications: 2
  - name: render
    nodesortpolicy:
      type: binpacking
    queues:
      - name: frames
"""


@pytest.fixture(params=["file", "config map"])
def load_queue_text(request):
    def load_text(text):
        if request.param == "config map":
            header = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-configs, namespace: ops}\n"
            text = f"{header}data:\n  queues.yaml: |\n{indent(text, '    ')}"
        return read_queue_file(text.encode(), "queues.yaml")

    return load_text


def test_quotas_load_under_implicit_root_with_warning_about_missing_acl(load_queue_text):
    config, warnings, _ = load_queue_text(QUOTAS_WITHOUT_ROOT)
    root, genomics, align = config.queues
    assert (root.path, genomics.path, align.path) == ("root", "root.genomics", "root.genomics.align")
    assert genomics.quota == Quota(
        {"cpu": 1500, "memory": 3 * 10**9}, {"cpu": 96_000, "memory": 2 * 10**12}, 30
    )
    assert align.quota == Quota({}, {"cpu": 3000, "memory": 640 << 20}, 7)
    assert config.quota_preemption and align.policy.quota_preemption_delay == 1200
    assert len(warnings) == 1 and "no ACL" in warnings[0]


def test_fences_and_offsets_are_not_inherited_and_template_is_kept(load_queue_text):
    config, warnings, _ = load_queue_text(PRIORITIES_AND_TEMPLATE)
    _, labs, urgent, routine, guests = config.queues
    policies = [spec.policy for spec in (labs, urgent, routine)]
    assert [(p.priority_fence, p.priority_offset, p.preemption, p.preemption_delay) for p in policies] == [
        (True, -250, "fence", 45),
        (False, 40, "default", 45),
        (False, 0, "default", 45),
    ]
    assert routine.properties["team"] == "optics"
    assert (urgent.leaf, guests.leaf, guests.template.policy.order) == (True, False, "fair")
    assert guests.template.quota == Quota({"cpu": 2000}, {"cpu": 6000}, 4)
    assert warnings == []


def test_acls_and_every_placement_rule_load(load_queue_text):
    config, warnings, _ = load_queue_text(ACLS_AND_RULES)
    root, homes, overflow = config.queues
    assert root.admin_acl == Acl(users=("ops",), groups=("oncall",))
    assert homes.submit_acl == Acl(groups=("physics", "chemistry"))
    assert overflow.submit_acl == Acl(users=("ida", "max"))
    group_filter = RuleFilter(groups=("physics", "chemistry"))
    assert config.rules == (
        PlacementRule("provided"),
        PlacementRule("user", "", True, PlacementRule("fixed", "root.homes"), group_filter),
        PlacementRule("tag", "namespace", True, PlacementRule("tag", "namespace.parentqueue")),
        PlacementRule("fixed", "root.overflow"),
    )
    assert warnings == []


def test_limits_load_and_second_partition_is_unused(load_queue_text):
    config, warnings, _ = load_queue_text(LIMITS)
    (root,) = config.queues
    maximum = {"cpu": 3000, "gpu": 2, "memory": 6 * 10**9}
    assert root.limits == (
        UserLimit(("ida", "max@lab.example"), (), maximum, 5, "two named users"),
        UserLimit((), ("physics",), {}, 9, ""),
        UserLimit((), ("*",), {}, 2, "all other groups together"),
    )
    assert config.node_order == "fair"
    assert len(warnings) == 1 and "'render' is checked but not used" in warnings[0]


def test_wildcard_group_limit_requires_named_group(load_queue_text):
    with pytest.raises(BadInput, match="named group before"):
        load_queue_text(LIMITS.replace("groups:\n              - physics", "users: [eve]"))
