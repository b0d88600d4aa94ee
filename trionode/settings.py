"""``open_node``'s arguments, checked."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import limits, ulimits
from .api.checks import check_count, check_name, check_resources, parse_size
from .api.environment import Environment
from .errors import ConfigError
from .net.addresses import Address, outward_host, parse_address
from .net.auth.secret import load_secret

Addresses = str | Iterable[str]

_MEMORY_SHARE = 0.3  # The default budget is this much of what is available.


class Settings:
    """A node's options, each in the form that the node uses. They never change once they are checked.

    The signature of ``open_node`` is the one list of the options and their defaults, and its docstring says
    what they mean. ``options`` has a value for each of them: see ``check_options``, beside it.
    """

    def __init__(self, options: Mapping[str, Any], *, server: bool = False) -> None:
        self.peers = _check_peers(options["peers"])
        self.advertise = _check_advertise(options["advertise"])
        self.listen = _addresses(options["listen"]) or [_default_listen(self.peers + self.advertise)]
        self.peer_timeout_s = _check_peer_timeout(options["peer_timeout"])
        self.workers = check_count(options["workers"], "workers", 0)
        self.allow_pickle = bool(options["allow_pickle"])
        if self.workers > 0 and not self.allow_pickle:
            raise ConfigError("workers unpickle the functions that they run: set workers=0, or allow pickle")
        self.data_dir = _check_data_dir(options["data_dir"])
        self.memory_bytes = _check_memory(options["memory"], self.workers)
        self.name = _check_node_name(options["name"])
        self.secret = load_secret(options["secret"])
        self.tls = bool(options["tls"])
        self.disk_bytes = None if options["disk"] is None else parse_size(options["disk"], "disk")
        self.resources = check_resources(options["resources"])
        self.drain = bool(options["drain"])
        self.delta = bool(options["delta"])
        self.environment = Environment(options["code"], options["env"])
        self.server = server or self.data_dir is not None
        """Whether it is meant to stay: ``trionode run`` started it, or it has a data directory."""

    def addresses(self, bound: list[Address]) -> list[Address]:
        """What others should dial, given what the listeners are bound to."""
        if self.advertise:
            return [_complete(address, bound[0]) for address in self.advertise]
        remote_peer = next((peer for peer in self.peers if not peer.is_loopback), None)
        dialable = []
        for address in bound:
            if address.is_wildcard:
                address = replace(address, host=outward_host(remote_peer))
            dialable.append(address)
        return dialable


def _complete(advertised: Address, listener: Address) -> Address:
    """Take from the listener what an advertised address leaves open: its port, and whether it has TLS."""
    if advertised.port == 0:
        advertised = replace(advertised, port=listener.port)
    if advertised.scheme == "tcp" and listener.scheme == "tls":
        advertised = replace(advertised, scheme="tls")
    return advertised


def _addresses(given: Addresses | None) -> list[Address]:
    """Parse one address or several, and drop repeats."""
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]  # If it is not text, the parser says so.
    return list(dict.fromkeys(map(parse_address, given)))


def _check_peers(given: Addresses) -> list[Address]:
    peers = _addresses(given)
    for address in peers:
        if address.port == 0:
            raise ConfigError(f"cannot dial {address}: give the port that the node printed when it started")
    return peers


def _check_advertise(given: Addresses | None) -> list[Address]:
    advertised = _addresses(given)
    for address in advertised:
        if address.is_wildcard:
            raise ConfigError(f"cannot advertise {address}: give an address that other machines can dial")
    return advertised


def _default_listen(known: list[Address]) -> Address:
    """A free port, on loopback unless the known addresses show that other machines are involved."""
    elsewhere = [address for address in known if not address.is_loopback]
    if not elsewhere:
        return Address("tcp", "127.0.0.1", 0)
    uses_ipv6 = any(":" in address.host for address in elsewhere)
    return Address("tcp", "::" if uses_ipv6 else "0.0.0.0", 0)


def _check_peer_timeout(seconds: object) -> float:
    if not isinstance(seconds, int | float) or not 0.01 <= seconds < math.inf:
        raise ConfigError(f"peer_timeout or --peer-timeout is a positive number of seconds, not {seconds!r}")
    return float(seconds)


def _check_data_dir(path: str | os.PathLike[str] | None) -> Path | None:
    if path is None:
        return None
    if not os.fspath(path):
        raise ConfigError("data_dir is empty: name a folder, or leave it out")
    return Path(path)


def _check_memory(memory: int | str | None, workers: int) -> int:
    if memory is None:
        budget = ulimits.fit_memory(int(_MEMORY_SHARE * ulimits.available_memory()), workers=workers > 0)
    else:
        budget = parse_size(memory, "memory")
    if not 0 < budget <= 32 * limits.TiB:
        raise ConfigError(f"memory is a budget above zero and up to 32 TiB, such as '2GiB', not {memory!r}")
    return budget


def _check_node_name(name: str | None) -> str | None:
    if name is None:
        return None
    return check_name(name, "node's name", limits.NODE_NAME_BYTES)
