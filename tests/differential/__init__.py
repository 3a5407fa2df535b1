"""Compares a pod's feasible nodes in Playhead with those in the real kube-scheduler."""
