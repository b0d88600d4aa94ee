import socket
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trionode.errors import ConfigError
from trionode.net import addresses
from trionode.net.addresses import Address, outward_host, parse_address


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("host", "host:7470"),
        (" Host.Example:1\n", "host.example:1"),
        ("my_service:0", "my_service:0"),
        ("bücher.example", "xn--bcher-kva.example:7470"),
        ("TCP://10.0.0.1:65535/", "10.0.0.1:65535"),
        ("[::1]:80", "[::1]:80"),
        ("[0:0::1]", "[::1]:7470"),
        ("::", "[::]:7470"),
        ("[fe80::1%eth0]:1", "[fe80::1%eth0]:1"),
        ("tls://host", "tls://host:7470"),
        ("ws://host/", "ws://host:7470"),
        ("wss://[::1]:443/A/b/?c=d", "wss://[::1]:443/A/b/?c=d"),
    ],
)
def test_forms(text, written):
    assert str(parse_address(text)) == written


def test_parts():
    assert {parse_address("wss://[::1]:443/a")} == {Address("wss", "::1", 443, "/a")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no host"),
        (":7470", "no host"),
        ("7470", "127.0.0.1:7470"),
        (7470, "is text"),
        ("host:", "port"),
        ("host:65536", "port"),
        ("host:-1", "port"),
        ("host:http", "port"),
        ("http://host", "ws://"),
        ("host/path", "path"),
        ("ws://host/a b", "percent"),
        ("ws://host/a\r\nOrigin:x", "percent"),
        ("a:1,b:2", "separately"),
        ("10.0.0.256", "four numbers"),
        ("10.0.0.1.7470", "four numbers"),
        ("010.0.0.1", "four numbers"),
        ("[::1", "IPv6"),
        ("user@host", "neither"),
        ("a..b", "neither"),
        ("\x1b[2J", "neither"),
    ],
)
def test_mistakes_are_named(text, words):
    with pytest.raises(ConfigError, match=words) as caught:
        parse_address(text)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("text", "loopback", "wildcard"),
    [
        *[(text, True, False) for text in ("localhost", "127.9.9.9", "::1", "::ffff:127.0.0.1")],
        *[(text, False, True) for text in ("0.0.0.0", "[::]")],
        *[(text, False, False) for text in ("10.0.0.1", "localhost.example", "127.0.0.1.example")],
    ],
)
def test_kinds(text, loopback, wildcard):
    address = parse_address(text)
    assert (address.is_loopback, address.is_wildcard) == (loopback, wildcard)


PARTS = st.sampled_from(
    ["ws://", "tls://", "[", "]", ":", "::", "/", ".", "%", "1", "80", "a", "::ffff:", "é"]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.text() | st.lists(PARTS | st.characters(), max_size=8).map("".join))
def test_any_text_is_refused_or_round_trips(text):
    with suppress(ConfigError):
        address = parse_address(text)
        text = None
    if text is None:
        assert parse_address(str(address)) == address
        assert str(address).isascii() and str(address).isprintable()


@pytest.mark.parametrize(
    ("interfaces", "expected"),
    [
        ({"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.5"}, "10.0.0.5"),
        ({"lo": "127.0.0.1", "eth0": "fe80::1%eth0", "eth1": "fd00::2"}, "fd00::2"),
        ({"lo": "127.0.0.1"}, "127.0.0.1"),
    ],
)
def test_the_outward_host_is_on_the_default_route_if_possible(monkeypatch, interfaces, expected):
    table = {name: [SimpleNamespace(family=socket.AF_INET, address=ip)] for name, ip in interfaces.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: table)
    monkeypatch.setattr(psutil, "net_if_stats", dict)
    monkeypatch.setattr(addresses, "_default_interface", lambda: "eth0")
    for toward in (None, parse_address("name"), parse_address("127.0.0.1")):
        assert outward_host(toward) == expected


def test_the_outward_host_faces_a_given_peer(monkeypatch):
    asked = []
    monkeypatch.setattr(socket.socket, "connect", lambda self, sockaddr: asked.append(sockaddr[0]))
    monkeypatch.setattr(socket.socket, "getsockname", lambda self: ("10.1.0.9", 1))
    assert outward_host(parse_address("10.1.0.1")) == "10.1.0.9"
    assert asked == ["10.1.0.1"]
