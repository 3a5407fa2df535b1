"""Queue configurations for tests that are not about the queue file."""

from playhead.events.queues import Acl, PlacementRule, Policy, QueueConfig, QueueSpec, Quota
from tests.support.scheduler_harness import parse_amounts


def make_queue(path, max=None, guaranteed=None, apps=0, limits=(), leaf=True, **policy):
    quota = Quota(parse_amounts(**guaranteed or {}), parse_amounts(**max or {}), apps)
    return QueueSpec(path, leaf, quota, Policy(**policy), limits=tuple(limits))


def make_config(*queues, **settings):
    root = QueueSpec("root", leaf=False, submit_acl=Acl(everyone=True))
    return QueueConfig((root, *queues), (PlacementRule("provided"),), **settings)
