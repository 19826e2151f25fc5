"""Settings that Python and the command share."""
