"""Offline tools that simulate, explain and maintain a log without a cluster."""
