"""What `solve` runs: for each problem its `Settings`, and a `solve` that gives an `Outcome`."""
