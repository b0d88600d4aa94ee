"""fsspec ignores an option that it does not know, and keeps it in pickles.

Libraries pass options of their own, so only those are refused that were plainly meant to have an effect.
"""

import difflib
from collections.abc import Iterable

from ... import ConfigError

_GIVE_NODE = "give the address as node='HOST:PORT'"  # Otherwise the default node would get the writes.
_CURES = {
    "secret": "set $TRIONODE_SECRET, so that the secret is in no pickle",
    "secret_file": "set $TRIONODE_SECRET_FILE",
    "tls": "give node= a tls:// address",
    **dict.fromkeys(["address", "addr", "host", "port", "peers", "endpoint", "endpoint_url"], _GIVE_NODE),
}


def check_options(names: Iterable[str]) -> None:
    for name in names:
        # ``mode`` is as near to ``node`` as a typo is, and callers of ``open`` pass it on.
        is_typo = name != "mode" and difflib.get_close_matches(name.lower(), ["node"], cutoff=0.7)
        cure = _GIVE_NODE if is_typo else _CURES.get(name)
        if cure is not None:
            raise ConfigError(f"trionode:// has no option {name!r}: {cure}")
