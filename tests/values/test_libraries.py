"""pandas and Arrow values are views of the store too."""

import subprocess
import sys
import types

import numpy as np
import pytest

from tests.values.support import lies_in, store
from trionode.values import decode


def test_the_columns_of_a_frame_are_views():
    pd = pytest.importorskip("pandas")
    times = pd.date_range("2020-01-01", periods=100, freq="s")
    columns = {
        "x": np.arange(100.0),
        "naive": times,
        "zoned": times.tz_localize("UTC"),
        "gap": times - times[0],
    }
    frame = pd.DataFrame(columns, index=times)
    frame["text"] = ["a", "b"] * 50
    frame["objects"] = frame["text"].astype(object)
    frame["category"] = frame["text"].astype("category")
    frame["nullable"] = pd.array([1, None] * 50)
    kind, meta, data = store(frame)
    got = decode(kind, meta, data)
    pd.testing.assert_frame_equal(got, frame)
    assert all(lies_in(data, got[name].array._ndarray.ctypes.data) for name in columns)
    assert got[got["objects"] == "a"].groupby("text")["x"].sum().tolist() == [2450]

    copy = decode(kind, meta, data, copy=True)
    copy.iloc[0, 0] = -1
    assert got.iloc[0, 0] == 0


def test_an_arrow_table_is_a_view_and_a_slice_leaves_the_rest_behind():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"n": np.arange(50_000), "s": ["a", None] * 25_000, "l": [[1], []] * 25_000})
    kind, meta, data = store(table)
    got = decode(kind, meta, data)
    assert got.equals(table)
    assert lies_in(data, got["n"].chunk(0).buffers()[1].address)

    kind, meta, data = store(table.slice(1001, 10))
    assert len(data) < 4096
    assert decode(kind, meta, data).equals(table.slice(1001, 10))


def test_a_class_whose_module_is_imported_on_demand_goes_by_name():
    program = """
import sys, numpy as np
from trionode.values import encode
assert "numpy.rec" not in sys.modules
sys.stdout.buffer.write(encode(np.ones(2, "i4,f8").view(np.recarray)).to_bytes())
"""
    stored = subprocess.check_output([sys.executable, "-c", program])
    assert b"recarray" in stored
    assert b"__getattribute__" not in stored  # One of its methods, which would be there if it went by value.


def test_a_pickle_that_names_a_missing_module_says_what_to_do(monkeypatch):
    library = types.ModuleType("only_at_home")
    exec("class Thing: pass", vars(library))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, library.__name__, library)
        stored = store(library.Thing())
    with pytest.raises(ModuleNotFoundError, match="Make it importable here"):
        decode(*stored)
