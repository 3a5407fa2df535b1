"""Where commits are stored: SQLite and Kafka as eventsourcing recorders."""
