"""Environments: the `BatchedEnv` and `Task` interfaces, adapters for other conventions, checks and workers."""
