"""What the archives hold. The writer puts these, and the tests make them again to compare.

So a sample may never change. One that a later release adds goes under a test of ``release``.
"""

import collections
import datetime
import decimal
import os
import pathlib

import numpy as np

import trionode

KiB = 1 << 10
MiB = 1 << 20
PADDED = np.dtype([("flag", "u1"), ("pair", ">f8", (2,)), ("inner", [("when", "M8[s]")])], align=True)


def runs(size):
    """Bytes that compress to almost nothing, though none is zero and no two blocks are alike."""
    return np.repeat(np.arange(size // (64 * KiB) + 1) % 255 + 1, 64 * KiB)[:size].astype("u1")


def plain(release):
    shared = [1, 2]
    return {
        "none": None,
        "booleans": [True, False],
        "integers": [0, -1, 2**63 - 1, -(2**63), 2**64 - 1, 2**64, -(2**200)],
        "floats": [0.1, -0.0, float("inf"), float("nan")],
        "text": "é模型\0",
        "surrogate": "\ud800",
        "long text": "é" * 40_000,
        "no bytes": b"",
        "largest small bytes": runs(64 * KiB - 1).tobytes(),
        "smallest large bytes": runs(64 * KiB).tobytes(),
        "three blocks": runs(2 * MiB + 1).tobytes(),
        "bytearray": bytearray(b"abc"),
        "long strings": [b"b" * 5000, bytearray(b"a" * 5000), "s" * 5000],
        "empty containers": [[], (), {}],
        "keys": {1: "int", None: "none", (1, "a"): "tuple", b"k": "bytes", 0.5: "float"},
        "nested": {"a": [(1, [2, {"b": (3,)}])]},
        "shared": [shared, shared],
        "numpy scalars": [np.dtype(code).type(1) for code in "?bBhHiIlLefdFD"],
        "odd numpy scalars": [np.str_("a\0"), np.bytes_(b"a\0"), np.void(b"ab"), np.timedelta64(3, "15m")],
    }


def arrays(release):
    records = np.zeros(5, PADDED)
    records["pair"][:, 1] = np.arange(5)
    grid = np.arange(24).reshape(2, 3, 4)
    bare = {
        dtype: grid.astype(dtype) for dtype in ["?", "i1", "<u2", ">i4", "<f2", ">f8", "<c16", "S3", "<U2"]
    }
    bare |= {
        "datetimes": grid.astype("M8[ms]"),
        "timedeltas": grid.astype("m8[15m]"),
        "0-d": np.array(2.5),
        "empty": np.empty((0, 3), "i2"),
        "fortran": np.asfortranarray(grid),
        "reversed": grid[::-1, :, ::2],
        "broadcast": np.broadcast_to(np.arange(4), (3, 4)),
        "records": records,
        "titled": np.ones(2, [(("a title", "a"), "i4")]),
        "many fields": np.ones(3, [(f"column {number}", "f4") for number in range(200)]),
        "large fortran": runs(MiB + 1024).reshape(1024, -1).T,
    }
    return bare | {"in a dict": bare, "in a pickle": [{1}, bare]}


def pickles(release):
    numbers = np.arange(6)
    return {
        "standard library": [
            frozenset({1, 2}),
            1j,
            range(3),
            collections.Counter("aab"),
            collections.deque([1], 5),
            datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
            decimal.Decimal("1.10"),
            pathlib.PurePosixPath("a/b"),
        ],
        "ordered": collections.OrderedDict(b=1, a=collections.OrderedDict(c=numbers)),
        "by name": [np.add, os.path.join, dict],
        "hard mask": np.ma.masked_array(numbers, numbers % 3 == 0, fill_value=7, hard_mask=True),
        "no mask": np.ma.masked_array(numbers),
        "masked records": np.ma.masked_array(np.zeros(2, "i4,f4"), np.ones(2, "?,?")),
        "recarray": np.rec.array(np.ones(2, "i4,f8")),
        "objects": np.array([None, "text", {"a": 1}], object),
        "strings": np.array(["", "x" * 100], np.dtypes.StringDType()),
        "dtype with metadata": np.zeros(2, np.dtype("f8", metadata={"unit": "m"})),
        "records": [
            trionode.ObjectInfo("id", "name", 1, "bytes", "00", "a", ("a", "b")),
            trionode.PeerInfo("a", "host:1", True, 2),
            trionode.Progress("a", 1, 2),
            trionode.Statistics(*range(10)),
        ],
        "errors": [trionode.TaskError("why"), trionode.PushError({"a": trionode.StoreFullError("full")})],
    }


def frames(release):
    import pandas as pd
    import pyarrow as pa

    times = pd.date_range("2020-01-01", periods=4, freq="s", unit="ns")
    frame = pd.DataFrame(
        {
            "floats": np.arange(4.0),
            "zoned": times.tz_localize("UTC"),
            "gaps": times - times[0],
            "objects": pd.Series(["a", None, "c", "d"], times, object),
            "category": pd.Categorical([1, 2, 1, 2]),
            "nullable": pd.array([1, None, 3, 4]),
        },
        index=times,
    )
    frame.columns = frame.columns.astype(object)  # The default for text depends on the version of pandas.
    table = pa.table({"n": np.arange(100), "s": ["a", None] * 50, "l": [[1], []] * 50})
    return {
        "frame": frame,
        "large series": pd.Series(runs(128 * KiB), name="x"),
        "table": table,
        "slice of a table": table.slice(11, 3),
    }


def tensors(release):
    import torch

    def grid():
        return (torch.arange(64.0 * 128) % 251).reshape(64, 128)

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 8))
    model[2].weight = model[0].weight
    for parameter in model.parameters():
        parameter.data = torch.arange(float(parameter.numel())).reshape(parameter.shape)
    whole = grid()
    noted = torch.nn.Parameter(torch.ones(2))
    noted.note = "an attribute"
    dtypes = "bool uint8 int16 int64 float16 bfloat16 float64 complex64 float8_e4m3fn"
    found = {
        "dtypes": {name: torch.arange(6).to(getattr(torch, name)) for name in dtypes.split(" ")},
        "large": torch.from_numpy(runs(MiB + 64)),
        "views": [whole, whole.T, whole[3::2, 1:], whole[5, 5]],
        "row": grid()[40],
        "column": grid()[:, 3],
        "expanded": torch.ones(1).expand(9, 9),
        "empty": torch.empty(0, 3),
        "trainable": [torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(2), False)],
        "state dict": model.state_dict(),
        "checkpoint": {"model": model.state_dict(), "moments": {0: torch.ones(3)}, "step": 3},
    }
    return found | {
        "in a pickle": [{1}, found],
        "attributes": noted,
        "module": model,
        "conjugate": torch.tensor([1j, 2]).conj(),
        "sparse": torch.eye(3).to_sparse(),
        "quantized": torch.quantize_per_tensor(grid()[:2], 2.0, 3, torch.qint8),
        "storage": torch.arange(3.0)._typed_storage(),
    }


GROUPS = {"plain": plain, "arrays": arrays, "pickles": pickles, "frames": frames, "torch": tensors}


def make_folder(root, release):
    """The first release knew only whether a file was executable, and followed links to files."""
    files = {
        "a/data": (bytes(range(256)), 0o644),
        "a/large": (runs(MiB + 7).tobytes(), 0o644),
        "empty": (b"", 0o644),
        "run": (b"#!/bin/sh\n", 0o755),
        "new\nline " + os.fsdecode(b"\xff"): (b"an odd name", 0o644),
    }
    folders = {".": 0o755, "a": 0o755, "a/hollow": 0o755}
    links = {"to a file": "a/data"}
    if release >= 2:
        files |= {"private/key": (b"key", 0o600), "read only": (b"fixed", 0o444)}
        folders |= {".": 0o750, "private": 0o700}
        links |= {"to a folder": "a", "to nothing": "../gone", "absolute": "/no/such/place"}
    for name, mode in folders.items():
        (root / name).mkdir(parents=True)
        (root / name).chmod(mode)
    for name, (data, mode) in files.items():
        (root / name).write_bytes(data)
        (root / name).chmod(mode)
    for name, target in links.items():
        (root / name).symlink_to(target)
    if release >= 2:
        (root / "further name").hardlink_to(root / "a/large")
    return root


def weights(step):
    found = runs(512 * KiB)
    found[1000 * step] = 0
    return found


UNFINISHED_BYTES = 8 * MiB + 5
CLOCK = 4_102_444_800.0  # The year 2100, so that what a node forgot then is not yet over.
