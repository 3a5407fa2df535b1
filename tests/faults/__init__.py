"""A seeded simulation of the real scheduler under faults. See docs/contributing.md."""
