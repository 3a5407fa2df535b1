"""The playhead command."""
