"""Whether a requirement holds, decided on fresh data."""
