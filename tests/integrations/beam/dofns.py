"""DoFns that make the planner end a stage. Workers import this too."""

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.transforms import userstate


class CountUpTo(beam.DoFn, beam.RestrictionProvider):
    """Gives ``count`` rows for each: one a restriction or, with ``defer``, one a resumption."""

    def __init__(self, count, defer=False):
        self.count = count
        self.defer = defer

    def initial_restriction(self, row):
        return OffsetRange(0, self.count)

    def split(self, row, restriction):
        return [restriction] if self.defer else restriction.split(1)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, row, restriction):
        return restriction.size()

    def process(self, row, side=(), more=(), tracker=beam.DoFn.RestrictionParam()):  # noqa: B008
        at = tracker.current_restriction().start
        if tracker.try_claim(at):
            yield (row + at + sum(side) + sum(more)) % 7
            if at + 1 < tracker.current_restriction().stop:
                tracker.defer_remainder()


class SumSoFar(beam.DoFn):
    TOTAL = userstate.CombiningValueStateSpec("total", sum)

    def process(self, row, side, total=beam.DoFn.StateParam(TOTAL)):  # noqa: B008
        total.add(row[1])
        yield (total.read() + sum(side)) % 7
