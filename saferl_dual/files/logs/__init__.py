"""Logs of episodes that were run elsewhere. `reading.read_log` checks one and returns its episodes."""
