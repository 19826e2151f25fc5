"""The part of an observation that a policy reads."""

from collections.abc import Mapping
from typing import Any, Protocol


class View(Protocol):
    """The entries that a policy reads, of an observation that is a Dict of vectors."""

    @property
    def inputs(self) -> Mapping[str, int]:
        """The size of each whole part, by name. These are the inputs of the exported graph."""

    @property
    def output(self) -> str:
        """The name of the action in the exported graph."""

    def select(self, observation: Any) -> Any:
        """Return the entries that are read, of arrays or tensors. An observation with only those is unchanged."""

    def narrowest(self) -> "View":
        """Return the view that is cheapest to simulate, for a policy that reads nothing."""
