"""Builders for gangs with one task group, and for their pods."""

from playhead.events.gangs import Gang, TaskGroup
from playhead.events.shapes import Shape
from tests.support.scheduler_harness import make_pod, parse_amounts


def build_gang(members, hard=False, timeout=60.0, **requests):
    return Gang(
        (TaskGroup("w", members, Shape(parse_amounts(**requests or {"cpu": 1}))),), hard=hard, timeout=timeout
    )


def build_members(app, gang_spec, count=None, queue_path="root.q", start=0, **requests):
    count = count or gang_spec.min_members or gang_spec.groups[0].members
    fields = {"queue": queue_path, "task_group": "w", "gang": gang_spec, **(requests or {"cpu": 1})}
    return [make_pod(f"{app}{i}", app, **fields) for i in range(start, start + count)]


def build_strict_members(app, count, timeout=0.0, priority=0, **fields):
    gang = Gang(min_members=count, strict=True, timeout=timeout)
    return build_members(app, gang, shape={"priority": priority}, **{"cpu": 4, **fields})
