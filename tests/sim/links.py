"""When bytes arrive: each host's uplink and downlink, shared fairly by the connections that use them.

A *flow* is one direction of a connection, while it has bytes to send. Flows run at max-min fair rates, which
is what TCP tends to: a link is split equally, and what one flow cannot use goes to the others. Each link has a
*level*, the most that it gives to any one flow, and a flow runs at the lower level of its two links. When a flow
starts or ends, the levels are worked out again, outwards from its links, until they no longer change.

Most writes are one packet on an idle connection, and to treat each as a flow would be slow. Such a packet waits
only for other such packets, and the flows that it overtakes make up its bytes.
"""

import heapq
import itertools
import math
from collections import deque

import trio

PACKET_BYTES = 1500
_TOLERANCE = 0.002  # A smaller change of a level is ignored, or each would spread through the whole network.


class Link:
    """One direction of a host's interface."""

    def __init__(self, rate):
        self.rate = rate
        self.level = rate
        self.flows = {}  # Each flow, with the link at its other end.
        self.packets_until = 0.0
        self.owed_bytes = 0  # Of packets that overtook the flows.

    def fair_level(self):
        """Flows that their other link holds back take what they can, and the rest split what remains."""
        spare = self.rate
        sharers = len(self.flows)
        for other_level in sorted([other.level for other in self.flows.values()]):
            if sharers == 1 or other_level * sharers >= spare:
                return spare / sharers
            spare -= other_level
            sharers -= 1
        return spare

    def pass_packet(self, size, earliest):
        """Returns when it starts to cross."""
        starts = max(earliest, self.packets_until)
        self.packets_until = starts + size / self.rate
        if self.flows:
            self.owed_bytes += size
        return starts


class Flow:
    """The segments that one connection has yet to send. ``on_sent(segment, time)`` is called for each, in order."""

    def __init__(self, up, down, on_sent):
        self.up = up
        self.down = down
        self.on_sent = on_sent
        self.segments = deque()
        self.rate = 0.0
        self.left_bytes = 0.0  # Of the first segment, at the time `since`.
        self.since = 0.0
        self.ticket = None  # Which entry of the timetable is still true.


class Traffic:
    """Owns the flows under way. A system task moves them, so it goes on while a process is paused."""

    def __init__(self):
        self._timetable = []  # A heap of (when a flow's first segment has left, ticket, flow).
        self._tickets = itertools.count()
        self._timer = None  # While the task runs.

    def send(self, flow, segment):
        now = trio.current_time()
        if flow.segments:
            flow.segments.append(segment)
        elif segment.size <= PACKET_BYTES:
            leaves = flow.up.pass_packet(segment.size, now)
            flow.down.pass_packet(segment.size, leaves)
            flow.on_sent(segment, max(flow.up.packets_until, flow.down.packets_until))
        else:
            flow.segments.append(segment)
            flow.up.flows[flow] = flow.down
            flow.down.flows[flow] = flow.up
            self._begin_segment(flow, now)
            self._share([flow.up, flow.down], now)
            self._set_timer()

    def drop(self, flow):
        if flow.segments:
            flow.segments.clear()
            self._leave_links(flow)
            self._share([flow.up, flow.down], trio.current_time())
            self._set_timer()

    def _begin_segment(self, flow, now):
        flow.left_bytes = flow.segments[0].size + max(flow.up.owed_bytes, flow.down.owed_bytes)
        flow.since = now
        flow.up.owed_bytes = 0
        flow.down.owed_bytes = 0

    def _leave_links(self, flow):
        flow.rate = 0.0
        flow.ticket = None
        for link in flow.up, flow.down:
            del link.flows[flow]
            if not link.flows:
                link.owed_bytes = 0

    def _share(self, changed_links, now):
        unsettled = dict.fromkeys(changed_links)
        touched = dict(unsettled)
        while unsettled:
            link = next(iter(unsettled))
            del unsettled[link]
            level = link.fair_level()
            if abs(level - link.level) <= _TOLERANCE * level:
                continue
            lower = min(level, link.level)
            link.level = level
            touched[link] = None
            for other in link.flows.values():
                if lower < other.level:  # Otherwise `other` was, and still is, what holds their flow back.
                    unsettled[other] = None
        for link in touched:
            for flow, other in link.flows.items():
                rate = min(link.level, other.level)
                if rate != flow.rate:
                    flow.left_bytes = max(0.0, flow.left_bytes - flow.rate * (now - flow.since))
                    flow.since = now
                    flow.rate = rate
                    self._schedule(flow)

    def _schedule(self, flow):
        flow.ticket = next(self._tickets)
        heapq.heappush(self._timetable, (flow.since + flow.left_bytes / flow.rate, flow.ticket, flow))

    def _next_due(self):
        while self._timetable:
            due, ticket, flow = self._timetable[0]
            if ticket == flow.ticket:
                return due
            heapq.heappop(self._timetable)
        return math.inf

    def _set_timer(self):
        if self._timer is None:
            self._timer = trio.CancelScope()
            trio.lowlevel.spawn_system_task(self._run)
        else:
            self._timer.deadline = self._next_due()

    async def _run(self):
        while self._next_due() < math.inf:
            with trio.CancelScope(deadline=self._next_due()) as self._timer:
                await trio.sleep_forever()
            self._finish_due_segments(trio.current_time())
        self._timer = None

    def _finish_due_segments(self, now):
        freed_links = []
        while self._next_due() <= now:
            _, _, flow = heapq.heappop(self._timetable)
            flow.on_sent(flow.segments.popleft(), now)
            if flow.segments:
                self._begin_segment(flow, now)
                self._schedule(flow)
            else:
                self._leave_links(flow)
                freed_links += [flow.up, flow.down]
        self._share(freed_links, now)
