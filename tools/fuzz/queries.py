"""Paths and queries that need a node to answer them. It is in this process, on loopback."""

import contextlib
import functools
import os
import secrets
import tempfile
from pathlib import Path

from trionode import blocking
from trionode.integrations.fsspec import TrionodeFileSystem
from trionode.web.app import App


@functools.cache
def _node():
    os.environ.setdefault("TRIONODE_SECRET", secrets.token_urlsafe())
    node = blocking.open_node(memory="8MiB")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sub").mkdir()
        Path(folder, "sub", "file").write_text("contents")
        node.put_path(folder, name="runs/folder")
    for name in "runs/a", "runs/folder/hides", "caf\xe9//\x1b":
        node.put(b"contents", name=name)
    return node


def url(data):
    """Each question about a ``trionode://`` path is answered, or raises ``OSError``."""
    files = TrionodeFileSystem(node=_node().address)
    path = data.decode(errors="surrogateescape")
    assert ".." not in files._strip_protocol(path).split("/")
    for ask in files.info, files.ls, files.find, files.cat_file:
        with contextlib.suppress(OSError):
            ask(path)


def url_samples():
    return [b"trionode://runs/folder/sub/file", b"/runs/../runs/a", "cafe\u0301".encode(), b"host:7470/a"]


def http(data):
    """A request's target, as the status server is given it."""
    path, _, query = data.partition(b"?")
    request = {"method": "GET", "path": path.decode(errors="replace"), "query_string": query}
    response = _node()._run(lambda node: _app(node)._respond(request), None)
    assert response.status in (200, 403, 404)


@functools.cache
def _app(node):
    return App(node, feed=None, token="t")


def http_samples():
    return [
        b"/names?token=t&filter=runs+%5Cx1b",
        b"/names?token=t&lost=1&filter=a",
        b"/?token=%ff",
        b"/metrics",
    ]
