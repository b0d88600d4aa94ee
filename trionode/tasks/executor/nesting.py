"""Decides which jobs may take the places that waiting ones have lent. No I/O and no clock.

A job that waits keeps its process. If any job could take its place, a thousand parents, or a wide recursion, would
fill the node with such processes before one child had run. So the more jobs wait, the fewer of each *depth* may be
under way. A job's children are deeper than it is, so those of the deepest always find room, up to the limit.
"""

from collections import Counter

from ... import limits


class Admission:
    """Is made for one round of scheduling, from the depths of the jobs that are under way."""

    def __init__(self, size: int, waiting_count: int, depths: list[int]) -> None:
        self.limit = max(limits.WAITING_TASKS, limits.WAITING_TASKS_PER_WORKER * size)
        self._size = size
        self._waiting_count = waiting_count
        self._under_way = Counter(depths)

    def admits(self, depth: int) -> bool:
        if self._waiting_count < self.limit // 4:
            return True
        if depth == 0 and self._waiting_count < self.limit:  # One recursion must not hold up unrelated tasks.
            return self._under_way[depth] < self.limit // 4
        if self._waiting_count < self.limit // 2:
            return self._under_way[depth] < self._size
        return self._waiting_count < self.limit and not self._under_way[depth]

    def refuses(self, depth: int) -> bool:
        """Whether the job must fail, since those that wait may well be waiting for it."""
        return self._waiting_count >= self.limit and depth > 0 and not self._under_way[depth]

    def on_started(self, depth: int) -> None:
        self._under_way[depth] += 1
