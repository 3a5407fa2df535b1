"""Scheduling decisions: admission, ordering, node selection, gangs and preemption. Performs no I/O."""
