"""State, and how an event changes it."""
