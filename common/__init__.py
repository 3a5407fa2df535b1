"""Errors, quantities, durations and text helpers, which every layer uses."""
