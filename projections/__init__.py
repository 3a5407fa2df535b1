"""Read models that follow the log."""
