"""What is pinned here is promised for every later release. Add to it, and never take away.

Each integration pins its own names and signatures, beside its other tests.
"""

import dataclasses
import inspect
import tomllib
from pathlib import Path

import pytest

import trionode
import trionode.asyncio
import trionode.blocking
import trionode.testing

ERRORS = """AuthenticationError ClosedError ConfigError CorruptObjectError LimitError NameTakenError ObjectLostError
ObjectNotFoundError PeerUnreachableError PickleRefusedError ProtocolError PushError StoreFullError TaskCancelledError
TaskError TaskTimeoutError TrionodeError UnschedulableError WorkerCrashedError ActorDiedError"""

RECORDS = {
    "Entry": "key size dtype shape",
    "ObjectInfo": "id name size kind checksum owner holders version created metadata keepers",
    "PeerInfo": "name address alive workers",
    "TaskInfo": "id name state node pid seconds error",
    "Progress": "peer done_bytes total_bytes",
    "Statistics": "bytes_sent bytes_received bytes_sent_from_memory bytes_sent_from_disk chunks_sent "
    "scheduler_steps objects memory_used disk_used workers bytes_saved",
}

METHODS = {
    "put": "value, *, name=None, replace=False, copies=1, copy=True, base=None, keep=None, "
    "metadata=None, progress=None",
    "put_many": "values, *, progress=None",
    "put_path": "path, *, name=None, replace=False, copies=1, base=None, keep=None, "
    "metadata=None, exclude=(), links='follow', progress=None",
    "get": "obj, *, keys=None, rows=None, wait=False, copy=False, progress=None",
    "contents": "obj",
    "get_many": "objs, *, copy=False, progress=None",
    "get_path": "obj, path, *, replace=False, progress=None",
    "read": "obj, offset=0, length=None, *, progress=None",
    "push": "objs, to, *, inbox=None, progress=None",
    "broadcast": "objs, *, progress=None",
    "open_inbox": "inbox, *, buffer=16",
    "publish": "ref, name, *, replace=False, keep=None, metadata=None",
    "lookup": "name, *, version=None, wait=False",
    "history": "name",
    "delete": "names=None, *, name=None",
    "drop": "objs, nodes",
    "watch": "name",
    "stat": "obj",
    "ls": "prefix=''",
    "peers": "",
    "statistics": "",
    "submit": "fn, *args, kwargs=None, returns=None, retries=3, on=None, resources=None, name=None, "
    "time_limit=None, retry_on=(), copy=False",
    "map": "fn, *iterables, kwargs=None, returns=None, retries=3, on=None, resources=None, name=None, "
    "time_limit=None, retry_on=(), copy=False",
    "as_completed": "refs",
    "wait": "refs, count=1",
    "cancel": "ref",
    "tasks": "",
    "start_actor": "cls, *args, kwargs=None, name=None, on=None, resources=None, restarts=0",
    "lookup_actor": "name",
    "stop_actor": "actor",
}


def parameters(function):
    bare = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return str(inspect.Signature(bare))[1:-1]


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_exported_names():
    others = {"Actor", "Client", "Node", "Ref", "Session", "connect", "open_node"}
    assert set(trionode.__all__) == {*ERRORS.split(), *RECORDS, *others}
    assert all(issubclass(getattr(trionode, name), trionode.TrionodeError) for name in ERRORS.split())
    assert trionode.blocking.__all__ == ["Client", "Node", "Session", "connect", "open_node"]
    assert trionode.asyncio.__all__ == trionode.blocking.__all__
    assert trionode.testing.__all__ == ["open_cluster"]


def test_what_else_catches_an_error():
    other_bases = {
        name: set(getattr(trionode, name).__bases__) - {trionode.TrionodeError} for name in ERRORS.split()
    }
    assert {name: bases for name, bases in other_bases.items() if bases} == {
        "TrionodeError": {Exception},
        "ConfigError": {ValueError},
    }
    assert parameters(trionode.PushError) == "failures"


def test_the_records():
    for name, fields in RECORDS.items():
        assert [field.name for field in dataclasses.fields(getattr(trionode, name))] == fields.split()
        assert getattr(trionode, name).__dataclass_params__.frozen


def test_the_fields_that_records_have_gained_may_be_left_out():
    info = trionode.ObjectInfo("id", "x", 1, "bytes", "00", "a", ("a",))
    assert (info.version, info.created, info.metadata, info.keepers) == (None, None, {}, ())
    assert info in {dataclasses.replace(info)}  # Its dict has not made it unhashable.
    assert trionode.Statistics(*[1] * 10).bytes_saved == 0


def test_the_signatures():
    assert {name: parameters(getattr(trionode.Session, name)) for name in public(trionode.Session)} == METHODS
    assert public(trionode.Node) - set(METHODS) == {"drain"}
    assert public(trionode.Client) - set(METHODS) == {"host"}
    assert public(trionode.Ref) == {"id", "release"}
    assert public(trionode.Actor) == set()  # Any name here would hide a method of the user's.
    assert (
        parameters(trionode.connect)
        == "address=None, *, secret=None, tls=None, allow_pickle=True, code=None, env=None, reconnect=False"
    )
    assert parameters(trionode.testing.open_cluster) == "n, **options"
    assert parameters(trionode.open_node) == (
        "*, name=None, listen=None, advertise=None, peers=(), secret=None, tls=False, memory=None, disk=None, "
        "data_dir=None, workers=0, resources=None, peer_timeout=30, allow_pickle=True, drain=False, delta=True, "
        "code=None, env=None"
    )


@pytest.mark.parametrize(("twin", "extras"), [(trionode.asyncio, set()), (trionode.blocking, {"close"})])
def test_a_twin_has_the_same_members(twin, extras):
    """The tests of each twin compare the signatures."""
    for name in "Session", "Client", "Node":
        assert public(getattr(twin, name)) == public(getattr(trionode, name)) | extras


def test_the_entry_points_and_extras():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    assert project["scripts"] == {"trionode": "trionode.cli:main"}
    assert project["entry-points"] == {
        "fsspec.specs": {"trionode": "trionode.integrations.fsspec:TrionodeFileSystem"}
    }
    assert set(project["optional-dependencies"]) == {"beam", "dask", "fsspec", "joblib", "web"}
