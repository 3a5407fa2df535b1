"""The stored types: every event as a frozen Struct, and the record format."""
