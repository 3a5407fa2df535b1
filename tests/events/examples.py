"""One instance of every event type, with the subjects that it names."""

from playhead.events import applications, checkpoints, cluster, gangs, nodes, pods, queues, storage, store
from playhead.events.shapes import Shape
from playhead.events.subjects import EventSubjects

NO_SUBJECTS = EventSubjects()
POD, APP = EventSubjects(pod="p"), EventSubjects(app="a")
NODE, QUEUE = EventSubjects(node="n"), EventSubjects(queue="root.q")
POD_AND_NODE = EventSubjects(pod="p", node="n")

EXAMPLES = [
    (cluster.LogOpened("kubernetes", "uid", 2), NO_SUBJECTS),
    (cluster.FormatUpgraded(2), NO_SUBJECTS),
    (cluster.TermStarted("leader", 1), NO_SUBJECTS),
    (cluster.SettingsChanged(cluster.Settings()), NO_SUBJECTS),
    (cluster.NamespaceChanged("team", None), NO_SUBJECTS),
    (cluster.BudgetChanged("team/budget", None), NO_SUBJECTS),
    (cluster.DeviceResourcesChanged(("gpu",)), NO_SUBJECTS),
    (cluster.InboxRead(1), NO_SUBJECTS),
    (cluster.RecordRefused(1, "field", "cause", "producer", 1), NO_SUBJECTS),
    (cluster.ObservationRefused("name", "cause"), NO_SUBJECTS),  # it does not record the object's kind
    (cluster.EndedForgotten(1, 1), NO_SUBJECTS),
    (store.InboxRecordsLost("Truncated", 2, 1, store.InboxFingerprint()), NO_SUBJECTS),
    (store.LogRecordsLost(9, "Lease"), NO_SUBJECTS),
    (checkpoints.CheckpointSaved(1, 1, "producers"), NO_SUBJECTS),
    (queues.QueuesConfigured(queues.BUILT_IN_CONFIG), NO_SUBJECTS),
    (queues.ConfigRefused("checksum", "cause"), NO_SUBJECTS),
    (queues.QueueCreated(queues.QueueSpec("root.q")), QUEUE),
    (queues.QueueQuotaChanged("root.q", queues.Quota()), QUEUE),
    (queues.QueueOverMax("root.q", 1), QUEUE),
    (queues.QueueRemoved("root.q"), QUEUE),
    (queues.WaitExplained("root.q", 1, "", "Unschedulable", "message"), QUEUE),
    (queues.WaitEnded("root.q", 1, ""), QUEUE),
    (nodes.NodeAdded("n", nodes.NodeSpec({})), NODE),
    (nodes.NodeChanged("n", nodes.NodeSpec({})), NODE),
    (nodes.NodeRemoved("n"), NODE),
    (applications.ApplicationSubmitted("a", owner=pods.Owner("Job", "job")), APP),
    (applications.ApplicationPlaced("a", "root.q", "rule"), EventSubjects(app="a", queue="root.q")),
    (applications.ApplicationWithdrawn("a"), APP),
    (
        applications.ApplicationStateChanged(
            "a", 2, 1, applications.AppState.ACCEPTED, applications.Cause.PLACED
        ),
        APP,
    ),
    (pods.ShapeDefined(1, Shape()), NO_SUBJECTS),
    (pods.PodSubmitted("p", 1, "a"), EventSubjects(pod="p", app="a")),
    (pods.PodSubmitted("p", 1, None), POD),
    (pods.PodChanged("p", 1), POD),
    (pods.PodAllocated("p", "n"), POD_AND_NODE),
    (pods.PodBound("p", "n"), POD_AND_NODE),
    (pods.AllocationRecalled("p", "cause"), POD),
    (pods.AllocationReleased("p"), POD),
    (pods.PodFailed("p"), POD),
    (pods.PodFinished("p"), POD),
    (pods.PodPreempted("p", "preemptor", "message"), POD),
    (pods.PodNominated("p", "n", 1, "name"), POD_AND_NODE),
    (pods.NominationEnded("p", "n"), POD_AND_NODE),
    (pods.RoomReserved("p", (("n", {"cpu": 1}),), 1), POD),
    (pods.ReservationDropped("p"), POD),
    (storage.StorageChanged("Volume/v", None), NO_SUBJECTS),
    (storage.ClaimAssigned("p", "team/claim"), POD),
    (gangs.GangDeclared("a", gangs.Gang(), "root.q"), EventSubjects(app="a", queue="root.q")),
    (gangs.SucceededMembersChanged("a", {"p": "worker"}), NO_SUBJECTS),
    (gangs.GangPhaseChanged("a", gangs.GangPhase.WHOLE), APP),
    (gangs.RoomHeld("a", "workers", 1, "n"), EventSubjects(app="a", node="n")),
    (gangs.HoldReleased("a", 1), APP),
    (gangs.HoldReleased("a", 1, pod="p"), EventSubjects(pod="p", app="a")),
    (gangs.PooledRoomChanged("a", {}), APP),
]
