"""What is pinned here is promised for every later release. Add to it, and never take away."""

import dataclasses
import inspect

import trionode
import trionode.blocking
import trionode.testing

ERRORS = """AuthenticationError ClosedError ConfigError CorruptObjectError LimitError NameTakenError ObjectLostError
ObjectNotFoundError PeerUnreachableError PickleRefusedError ProtocolError PushError StoreFullError TaskCancelledError
TaskError TrionodeError UnschedulableError WorkerCrashedError"""

RECORDS = {
    "ObjectInfo": "id name size kind checksum owner holders",
    "PeerInfo": "name address alive workers",
    "Progress": "peer done_bytes total_bytes",
    "Statistics": "bytes_sent bytes_received bytes_sent_from_memory bytes_sent_from_disk chunks_sent "
    "scheduler_steps objects memory_used disk_used workers",
}

METHODS = {
    "put": "value, *, name=None, replace=False, copies=1, copy=True, progress=None",
    "put_many": "values, *, progress=None",
    "put_path": "path, *, name=None, replace=False, copies=1, progress=None",
    "get": "obj, *, wait=False, copy=False, progress=None",
    "get_many": "objs, *, progress=None",
    "get_path": "obj, path, *, replace=False, progress=None",
    "read": "obj, offset=0, length=None, *, progress=None",
    "push": "objs, to, *, inbox=None, progress=None",
    "broadcast": "objs, *, progress=None",
    "open_inbox": "inbox, *, buffer=16",
    "publish": "ref, name, *, replace=False",
    "lookup": "name, *, wait=False",
    "watch": "name",
    "stat": "obj",
    "ls": "prefix=''",
    "peers": "",
    "statistics": "",
    "submit": "fn, *args, kwargs=None, returns=None, retries=3, on=None, resources=None",
    "wait": "refs, count=1",
    "cancel": "ref",
}


def assert_accepts(function, released):
    """Each call that the released parameters allowed is still allowed, and means the same."""
    old = list(inspect.signature(eval(f"lambda {released}: None")).parameters.values())
    new = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    new = [p for p in new if p.name != "self"]
    positional = [p for p in old if p.kind is not p.KEYWORD_ONLY]
    assert new[: len(positional)] == positional, function
    assert [p for p in old if p not in new] == [], function
    assert [p for p in new if p not in old and p.default is p.empty] == [], function


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_exported_names():
    others = {"Client", "Node", "Ref", "Session", "connect", "open_node"}
    assert set(trionode.__all__) >= {*ERRORS.split(), *RECORDS, *others}
    assert all(issubclass(getattr(trionode, name), trionode.TrionodeError) for name in ERRORS.split())
    assert set(trionode.blocking.__all__) >= {"Client", "Node", "Session", "connect", "open_node"}
    assert set(trionode.testing.__all__) >= {"open_cluster"}


def test_the_records():
    for name, fields in RECORDS.items():
        record = getattr(trionode, name)
        assert dataclasses.astuple(record(*fields.split()))[: len(fields.split())] == tuple(fields.split())
        assert [field.name for field in dataclasses.fields(record)][: len(fields.split())] == fields.split()


def test_the_signatures():
    for name, released in METHODS.items():
        assert_accepts(getattr(trionode.Session, name), released)
    assert public(trionode.Node) >= {*METHODS, "drain"}
    assert public(trionode.Client) >= set(METHODS)
    assert public(trionode.Ref) >= {"id", "release"}
    assert_accepts(trionode.connect, "address=None, *, secret=None, tls=None, allow_pickle=True")
    assert_accepts(trionode.testing.open_cluster, "n, **options")
    assert_accepts(
        trionode.open_node,
        "*, name=None, listen=None, advertise=None, peers=(), secret=None, tls=False, memory=None, disk=None, "
        "data_dir=None, workers=0, resources=None, peer_timeout=30, allow_pickle=True",
    )


def test_delete_takes_its_name_by_position_or_keyword():
    with trionode.blocking.open_node() as node:
        for name in "ab":
            node.put(1, name=name)
        node.delete("a")
        node.delete(name="b")
        assert node.ls() == []
