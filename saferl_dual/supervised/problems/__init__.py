"""Each module here but `common` is a problem of `solve`: its `Settings`, and a `solve` that gives an `Outcome`."""
