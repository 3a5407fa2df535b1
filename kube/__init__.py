"""Converts Kubernetes objects to observations, and desired pod status to API requests."""
