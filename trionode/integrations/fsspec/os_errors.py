"""Libraries that open files catch ``OSError``, and choose what to do by its kind."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ... import errors

# Any other is EIO. So an object that is lost never looks absent, which zarr would read as its fill value.
_NUMBERS: dict[type[errors.TrionodeError], int] = {
    errors.ObjectNotFoundError: errno.ENOENT,
    errors.NameTakenError: errno.EEXIST,
    errors.StoreFullError: errno.ENOSPC,
    errors.AuthenticationError: errno.EACCES,
    errors.PeerUnreachableError: errno.ECONNABORTED,
    errors.ClosedError: errno.ECONNABORTED,
    errors.LimitError: errno.EINVAL,
    errors.ConfigError: errno.EINVAL,
}


def os_error(number: int, reason: str, path: str) -> OSError:
    """The number chooses the subclass, such as ``FileNotFoundError``."""
    if number == errno.ENOENT and re.match(r"[^/]+:\d+/", path):
        reason += '. A URL has no address in it: choose the node with storage_options={"node": ...}'
    return OSError(number, reason, f"trionode://{path}")


@contextmanager
def as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except errors.TrionodeError as error:
        raise os_error(_NUMBERS.get(type(error), errno.EIO), str(error), path) from error
