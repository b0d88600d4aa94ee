"""A plan: stages, and the edges that carry blocks between them. The driver makes it, and workers follow it."""

import enum
from dataclasses import dataclass

READ_URN = "trionode:beam:read:v1"
WRITE_URN = "trionode:beam:write:v1"


class Route(enum.Enum):
    """How the rows that one bundle writes reach the bundles that read them."""

    FORWARD = enum.auto()  # All go to one bundle.
    DEAL = enum.auto()  # Each bundle gets an equal share.
    KEY = enum.auto()  # The rows of a key go to one bundle, for state and timers.
    GROUP = enum.auto()  # The rows of a key go to one bundle, and are grouped.
    ITERABLE = enum.auto()  # All go to every bundle, as a side input.
    MULTIMAP = enum.auto()  # All go to every bundle, as a side input that is looked up by key.

    @property
    def shuffles(self) -> bool:
        return self in (Route.DEAL, Route.KEY, Route.GROUP)


@dataclass(frozen=True)
class Edge:
    """Carries the rows of one PCollection, by one route, from the stages that write to those that read."""

    buffer: str  # Beam's name for it.
    route: Route
    pcollection: str  # Both ends use this PCollection's coder.

    def width(self, partitions: int) -> int:
        """How many blocks each bundle writes to it."""
        return partitions if self.route.shuffles else 1


@dataclass(frozen=True)
class Stage:
    """Fused transforms. Those with ``READ_URN`` and ``WRITE_URN`` have their pickled edge as the payload."""

    name: str
    descriptor: bytes  # A serialised ProcessBundleDescriptor.
    source: Edge | None  # It is None for an Impulse.
    sides: dict[tuple[str, str], Edge]  # The side inputs, by transform and tag.
    sinks: dict[str, Edge]  # The outputs, by transform, in the order of a task's results.

    @property
    def inputs(self) -> list[Edge]:
        sides = list(self.sides.values())
        return sides if self.source is None else [self.source, *sides]
