"""The pushes that are under way from this node, and those that have just failed.

A transfer is usually shown as its receiver reports it. When that node stops answering, only the sender can tell.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import trio

from ..errors import TrionodeError
from .registry import Record

FAILURE_S = 300.0  # A failed push is shown this long, so that it cannot be taken for one that was done.
_FAILURES = 8  # The latest so many are remembered.


class OfferedPage:
    """One message's worth of a push to one target. It keeps no object alive."""

    def __init__(self, target: str, page: Sequence[Record]) -> None:
        self.target = target
        self.first_id = page[0].descriptor.id
        self.objects = len(page)
        self.size = sum(record.descriptor.size for record in page)
        self.done_bytes = 0  # As the target last reported.
        self.error: str | None = None
        self.failed_at = 0.0


class PushLog:
    """Only for the node's status. The pusher writes it, and no decision depends on it."""

    def __init__(self) -> None:
        self.under_way: dict[OfferedPage, None] = {}
        self._failed: dict[tuple[str, bytes], OfferedPage] = {}  # By target and first id, oldest first.

    @contextmanager
    def track(self, offer: OfferedPage) -> Iterator[None]:
        key = offer.target, offer.first_id
        self._failed.pop(key, None)  # This is another try.
        self.under_way[offer] = None
        try:
            yield
        except TrionodeError as error:
            offer.error = str(error)
            offer.failed_at = trio.current_time()
            self._failed[key] = offer
            if len(self._failed) > _FAILURES:
                del self._failed[next(iter(self._failed))]
            raise
        finally:
            del self.under_way[offer]

    def recent_failures(self) -> list[OfferedPage]:
        since = trio.current_time() - FAILURE_S
        return [offer for offer in self._failed.values() if offer.failed_at > since]
