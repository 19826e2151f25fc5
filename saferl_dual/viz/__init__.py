"""Charts, drawings and pages. They take plain data, and need no display."""
