"""What is pinned here is promised for every later release. Add to it, and never take away."""

import dataclasses
import inspect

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


def test_the_records():
    for name, fields in RECORDS.items():
        assert [field.name for field in dataclasses.fields(getattr(trionode, name))] == fields.split()


def test_the_signatures():
    assert {name: parameters(getattr(trionode.Session, name)) for name in public(trionode.Session)} == METHODS
    assert public(trionode.Node) - set(METHODS) == {"drain"}
    assert public(trionode.Client) - set(METHODS) == {"host"}
    assert public(trionode.Ref) == {"id", "release"}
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
