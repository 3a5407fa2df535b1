"""What users and sources send: observations, queue configuration and producer records."""
