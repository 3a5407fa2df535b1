from playhead.events.applications import ApplicationPlaced
from playhead.events.gangs import Gang, GangDeclared
from playhead.events.queues import BUILT_IN_CONFIG, QueueConfig
from playhead.inputs.observations import NodeDeleted
from playhead.scheduling.shadow import ShadowScheduler
from tests.support.scheduler_harness import SchedulerHarness, make_node, make_pod


class ShadowHarness(SchedulerHarness):
    def __init__(self, *observations, config=None):
        super().__init__(*observations, source="shadow", config=config)

    def restart_scheduler(self):
        super().restart_scheduler()
        self.scheduler = ShadowScheduler(self.cluster)


def test_application_state_follows_observed_bindings_across_restart():
    harness = ShadowHarness(make_node("n1", cpu=8), make_pod("a", cpu=1))
    harness.advance_time(1000)
    assert (harness.get_app_state("a"), harness.get_pod_node("a")) == ("Accepted", None)
    harness.apply_observations(make_pod("a", cpu=1, node="n1"), NodeDeleted("n1"))
    assert (harness.get_app_state("a"), harness.get_queue_usage("root.default")) == (
        "Starting",
        {"cpu": 1000},
    )
    harness.restart_scheduler()
    harness.advance_time(300)
    harness.finish_pods("a")
    harness.advance_time(30)
    assert harness.get_app_state_history("a") == ["Accepted", "Starting", "Running", "Waiting", "Completed"]
    assert list(harness.cluster.queues) == ["root"]
    harness.advance_time(4000)
    assert not harness.cluster.all_apps and harness.scheduler.get_next_deadline() is None


def test_unplaceable_application_is_recorded_in_recovery_queue():
    harness = ShadowHarness(
        make_node("n1", cpu=8), make_pod("a", cpu=1), config=QueueConfig(BUILT_IN_CONFIG.queues, ())
    )
    submitted = harness.now
    harness.advance_time(60)
    harness.apply_observations(make_pod("a", cpu=1, node="n1"))
    [placed] = harness.list_events(ApplicationPlaced)
    assert placed.queue == "root.@recovery@" and "no placement rule matched" in placed.rule
    assert (harness.get_pod("a").submitted_at, harness.get_pod("a").allocated_at) == (submitted, harness.now)


def test_gang_is_declared_but_never_reserved_or_timed_out():
    gang = Gang(min_members=1, min_resources={"cpu": 4000}, hard=True, timeout=5)
    harness = ShadowHarness(make_node("n1", cpu=8), make_pod("a", cpu=1, gang=gang))
    harness.advance_time(3600)
    assert [event.gang for event in harness.list_events(GangDeclared)] == [gang]
    assert (harness.get_app_state("a"), harness.get_queue_usage()) == ("Accepted", {})
