"""``submit`` for callers that block, by the quickest way that is open.

The task is encoded in the caller's thread. Then it joins a burst, or makes its round trip on the shortcut, and
only failing those is handed to the session's thread.
"""

from collections.abc import Sequence
from typing import Any

from ..api.ref import Ref
from ..api.task_options import TaskOptions
from .portal import Portal


def submit(
    portal: Portal, options: TaskOptions, args: Sequence[object], timeout: float | None
) -> list[Ref[Any]]:
    submitter = portal.session._tasks
    host = portal.session._host
    parts = submitter.encode_briefly(options, args)
    packed = None if parts is None else submitter.pack_nowait(options, parts)
    keys = None if packed is None else submitter.ids_nowait(packed)
    if packed is None or keys is None or host.closed:
        return portal.run(lambda _: submitter.submit(options, args, parts), timeout)

    message = submitter.message(options, packed, keys)
    burst = host.burst
    id = burst.add(message)
    ids = host.submit_directly(message, timeout) if id is None else [id]
    if ids is None:
        refs = portal.run(lambda _: submitter.submit(options, args, parts), timeout)
    else:
        refs = [Ref(host, key, packed.classes + options.originals) for key in ids]
    if id is None:
        burst.on_accepted(message)
    if burst.needs_run:
        portal.post(lambda _: burst.run())
    return refs
