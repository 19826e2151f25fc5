"""The part of an observation that a policy reads."""

from collections.abc import Mapping
from typing import Any, Protocol


class View(Protocol):
    """For a task whose observation is a Dict of vectors, of which a policy reads only some entries."""

    @property
    def inputs(self) -> Mapping[str, int]:
        """The size of each whole part, by name. These are the inputs of the exported graph."""

    @property
    def output(self) -> str:
        """The name of the action in the exported graph."""

    def select(self, observation: Any) -> Any:
        """The entries that are read, of arrays or tensors. An observation that has only those stays as it is."""

    def narrowest(self) -> "View":
        """For a policy that reads nothing."""
