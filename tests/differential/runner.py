"""Submits the same probes to kube-scheduler and to Playhead, and counts the rules that excluded nodes."""

import json
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from tests.differential.generator import Generator
from tests.differential.oracle import Oracle
from tests.differential.server import Server
from tests.differential.subject import Subject

PROBES_PER_ROUND, ROUNDS_PER_CLUSTER = 50, 4
CASES_PER_CLUSTER = PROBES_PER_ROUND * ROUNDS_PER_CLUSTER
RETRY_DELAYS = (1, 10)  # seconds; on a loaded machine kube-scheduler's caches lag

# For each rule, the text in kube-scheduler's message when that rule excluded a node.
RULES = {
    "cpu": "Insufficient cpu",
    "memory": "Insufficient memory",
    "pod count": "Too many pods",
    "extended resource": "Insufficient example.com/gpu",
    "hugepages": "Insufficient hugepages",
    "ephemeral storage": "Insufficient ephemeral-storage",
    "cordon": "were unschedulable",
    "taint": "untolerated taint",
    "node affinity": "node affinity/selector",
    "host port": "free ports",
    "pod affinity": "match pod affinity rules",
    "pod anti-affinity": "match pod anti-affinity rules",
    "others' anti-affinity": "existing pods anti-affinity",
    "spread": "topology spread constraints",
    "spread key": "missing required label",
    "missing claim": '" not found',
    "immediate claim": "unbound immediate",
    "ephemeral claim": "was not created for pod",
    "volume affinity": "PersistentVolume's node affinity",
    "volume zone": "no available volume zone",
    "no volume": "available persistent volumes to bind",
    "storage capacity": "enough free storage",
    "attach limit": "max volume count",
    "ReadWriteOncePod": "ReadWriteOncePod",
}


class Outcome(NamedTuple):
    """Playhead's result for a probe. `feasible_nodes` is None if it was pending across a cluster change."""

    probe: dict
    feasible_nodes: frozenset | None
    allocated_node: str | None

    def matches_nodes(self, nodes):
        return self.feasible_nodes in (None, nodes) and (
            self.allocated_node in nodes if nodes else self.allocated_node is None
        )


class Statistics:
    def __init__(self):
        self.feasibility_counts = Counter(none=0, some=0, all=0)
        self.rule_counts = Counter(dict.fromkeys(RULES, 0))
        self.pending_count = self.requeued_count = self.retry_count = 0
        self.mismatches = []

    def __str__(self):
        cases = self.feasibility_counts.total()
        shares = ", ".join(f"{name} {count / cases:.0%}" for name, count in self.feasibility_counts.items())
        rules = ", ".join(f"{name} {count}" for name, count in self.rule_counts.items())
        return (
            f"{cases} cases, {len(self.mismatches)} mismatches, {self.retry_count} retried\n"
            f"nodes that fit: {shares}\n"
            f"pods pending across a change: {self.pending_count}, allocated after it: {self.requeued_count}\n"
            f"cases in which a rule excluded a node: {rules}"
        )


class Runner:
    def __init__(self, server, oracle):
        self._server = server
        self._oracle = oracle

    def run_seed(self, seed, statistics, rounds=ROUNDS_PER_CLUSTER, retry_delays=RETRY_DELAYS):
        """Test one cluster. Playhead observes all of it in the first round, and only changes after that."""
        generator, subject, waiting = Generator(seed), Subject(), None
        for round_index in range(rounds):
            self._server.sync_objects(generator.objects)
            items = self._server.read_objects()
            subject.observe_objects(items)
            outcomes = [Outcome(waiting[0], None, subject.delete_probe(waiting[1]))] if waiting else []
            statistics.pending_count += len(outcomes)
            statistics.requeued_count += sum(outcome.allocated_node is not None for outcome in outcomes)
            probes = [generator.generate_probe() for _ in range(PROBES_PER_ROUND)]
            results = self._oracle.evaluate_probes(
                [outcome.probe for outcome in outcomes] + probes, delay=0.05
            )
            waiting = None
            for probe, result in zip(probes, results[len(outcomes) :], strict=True):
                outcomes.append(Outcome(probe, subject.submit_probe(result), subject.delete_probe(result)))
                if outcomes[-1].allocated_node is None and not result.claims:
                    waiting = probe, result
            for delay in retry_delays:
                self._retry_mismatches(outcomes, results, statistics, delay)
            nodes = sum(item["kind"] == "Node" for item in items)
            self._compare_results(outcomes, results, nodes, statistics, f"seed {seed}, round {round_index}")
            if waiting:
                subject.submit_probe(waiting[1])
            generator.mutate_cluster()
        self._server.sync_objects({})

    def _retry_mismatches(self, outcomes, results, statistics, delay):
        mismatch_indexes = [
            n for n, outcome in enumerate(outcomes) if not outcome.matches_nodes(results[n].nodes)
        ]
        if mismatch_indexes:
            statistics.retry_count += len(mismatch_indexes)
            retried_results = self._oracle.evaluate_probes(
                [outcomes[n].probe for n in mismatch_indexes], delay
            )
            for n, result in zip(mismatch_indexes, retried_results, strict=True):
                results[n] = result

    def _compare_results(self, outcomes, results, nodes, statistics, location):
        for outcome, result in zip(outcomes, results, strict=True):
            if outcome.feasible_nodes is not None:
                statistics.feasibility_counts[{0: "none", nodes: "all"}.get(len(result.nodes), "some")] += 1
                statistics.rule_counts.update(
                    rule for rule, message_text in RULES.items() if message_text in result.message
                )
            if not outcome.matches_nodes(result.nodes):
                fits = "after a wait" if outcome.feasible_nodes is None else sorted(outcome.feasible_nodes)
                statistics.mismatches.append(
                    f"{location}: Playhead {fits}, and allocated {outcome.allocated_node}; kube-scheduler "
                    f"{sorted(result.nodes)}: {result.message}\n{json.dumps(outcome.probe)}"
                )


@contextmanager
def start_runner(plane):
    server = Server(plane)
    try:
        with Oracle(server) as oracle:
            yield Runner(server, oracle)
    finally:
        server.sync_objects({})
