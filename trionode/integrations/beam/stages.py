"""A plan: stages, and the edges that carry blocks between them. The driver makes it, and workers follow it."""

import enum
from dataclasses import dataclass
from typing import Any

READ_URN = "trionode:beam:read:v1"
WRITE_URN = "trionode:beam:write:v1"


class Route(enum.Enum):
    """How the rows that one bundle writes reach the bundles that read them."""

    FORWARD = enum.auto()  # all to one bundle
    DEAL = enum.auto()  # an equal share to each
    KEY = enum.auto()  # by key, for state and timers
    GROUP = enum.auto()  # by key, and grouped
    ITERABLE = enum.auto()  # all to every bundle, as a side input
    MULTIMAP = enum.auto()  # the same, to be looked up by key

    @property
    def shuffles(self) -> bool:
        return self in (Route.DEAL, Route.KEY, Route.GROUP)


@dataclass(frozen=True)
class Edge:
    buffer: str  # Beam's name for it
    route: Route
    pcollection: str  # whose coder both ends use

    def width(self, partitions: int) -> int:
        """How many blocks each bundle writes to it."""
        return partitions if self.route.shuffles else 1


@dataclass(frozen=True)
class Stage:
    """Fused transforms. Those with ``READ_URN`` and ``WRITE_URN`` have their pickled edge as the payload."""

    name: str
    descriptor: bytes  # a ProcessBundleDescriptor
    options: dict[str, Any]  # the pipeline's
    source: Edge | None  # None for an Impulse
    sides: dict[tuple[str, str], Edge]  # by transform and tag
    sinks: dict[str, Edge]  # by transform, in the order of a task's results

    @property
    def inputs(self) -> list[Edge]:
        return [*([self.source] if self.source else []), *self.sides.values()]
