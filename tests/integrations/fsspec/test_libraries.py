"""Round trips through ``trionode://``, by each library's usual calls."""

import os
import subprocess
import sys

import fsspec
import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet
import pytest
import zarr

from tools import netns

FRAME = pd.DataFrame({"year": [2024, 2024, 2025], "value": [1.5, 2.5, 3.5], "label": ["a", "b", "c"]})


@pytest.mark.parametrize("name", ["table.parquet", "table.csv", "table.csv.gz"])
def test_pandas(node, name):
    format = name.split(".")[1]
    getattr(FRAME, f"to_{format}")(f"trionode://d/{name}", index=False)
    pd.testing.assert_frame_equal(getattr(pd, f"read_{format}")(f"trionode://d/{name}"), FRAME)


def test_pandas_leaves_the_old_file_when_it_fails_half_way(fs):
    class Unprintable:
        def __str__(self):
            raise KeyError

    fs.pipe_file("table.csv", b"old")
    with pytest.raises(KeyError):
        pd.DataFrame({"a": [1, Unprintable()]}).to_csv("trionode://table.csv", chunksize=1)
    assert fs.cat_file("table.csv") == b"old"


def test_a_partitioned_data_set_as_names_and_as_a_folder_object(fs, node, tmp_path):
    FRAME.to_parquet("trionode://names", partition_cols=["year"])
    FRAME.to_parquet(tmp_path, partition_cols=["year"])
    node.put_path(tmp_path, name="folder")
    assert fs.ls("names", detail=False) == ["names/year=2024", "names/year=2025"]
    for top in "names", "folder":
        pd.testing.assert_frame_equal(pd.read_parquet(f"trionode://{top}"), pd.read_parquet(tmp_path))

    options = {"filesystem": fs, "format": "parquet", "partitioning": ["year"], "partitioning_flavor": "hive"}
    table = pyarrow.table({"year": [2025], "value": [9.0], "label": ["z"]})
    pyarrow.dataset.write_dataset(table, "names", existing_data_behavior="delete_matching", **options)
    found = pyarrow.parquet.read_table("names", filesystem=fs, columns=["value"])
    assert found["value"].to_pylist() == [1.5, 2.5, 9.0]


def test_zarr_as_names_and_as_a_folder_object(node, tmp_path):
    values = np.arange(64.0).reshape(8, 8)
    for store in "trionode://names", "trionode://names", tmp_path:  # The second replaces the first.
        group = zarr.open_group(store, mode="w")
        array = group.create_array(
            "a", shape=(12, 8), chunks=(2, 4), shards=(4, 8), dtype=float, fill_value=-1
        )
        array[:8] = values
    node.put_path(tmp_path, name="folder")
    for top in "names", "folder":
        group = zarr.open_group(f"trionode://{top}", mode="r")
        assert list(group) == ["a"]
        np.testing.assert_array_equal(group["a"][1:3, 5:], values[1:3, 5:])
        assert (group["a"][8:] == -1).all()


def test_numpy(node):
    values = np.arange(300_000).reshape(3, -1)
    with fsspec.open("trionode://a.npy", "wb") as one, fsspec.open("trionode://a.npz", "wb") as several:
        np.save(one, values)
        np.savez(several, first=values, second=values.T)
    with fsspec.open("trionode://a.npy") as one, fsspec.open("trionode://a.npz") as several:
        np.testing.assert_array_equal(np.load(one), values)
        np.testing.assert_array_equal(np.load(several)["second"], values.T)


def test_torch_save_and_load(node):
    torch = pytest.importorskip("torch")
    state = torch.nn.Linear(600, 600).state_dict()
    with fsspec.open("trionode://model.pt", "wb") as file:
        torch.save(state, file)
    with fsspec.open("trionode://model.pt") as file:
        torch.testing.assert_close(torch.load(file), state, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::UserWarning")  # That there is no process group, and that it overwrites.
def test_torch_distributed_checkpoint(fs, monkeypatch):
    torch = pytest.importorskip("torch")
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    monkeypatch.setattr(os, "sync", lambda: None)  # Torch calls it for any file that has no descriptor.
    for _ in range(2):
        state = torch.nn.Linear(600, 600).state_dict()
        checkpoint.save(state, checkpoint_id="trionode://run/step-1")
    assert fs.find("") == ["run/step-1/.metadata", "run/step-1/__0_0.distcp"]
    loaded = torch.nn.Linear(600, 600).state_dict()
    checkpoint.load(loaded, checkpoint_id="trionode://run/step-1")
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)


_IN_WORKERS = """
import dask.dataframe, distributed, fsspec, pandas, torch, trionode.blocking

class Files(torch.utils.data.Dataset):
    def __init__(self, fs):
        self.fs = fs
        self.paths = fs.find("table")

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return len(self.fs.cat_file(self.paths[index]))

if __name__ == "__main__":
    with trionode.blocking.open_node() as node:
        options = {"node": node.address}
        with distributed.Client(n_workers=2, dashboard_address=None):
            frame = dask.dataframe.from_pandas(pandas.DataFrame({"a": range(100)}), npartitions=4)
            frame.to_parquet("trionode://table", storage_options=options)
            assert dask.dataframe.read_parquet("trionode://table", storage_options=options).a.sum().compute() == 4950
        files = Files(fsspec.filesystem("trionode", **options))
        for start in "fork", "spawn":
            loader = torch.utils.data.DataLoader(files, num_workers=2, multiprocessing_context=start)
            assert [int(size) for size in loader] == [row.size for row in node.ls()]
"""


@pytest.mark.slow
def test_dask_workers_and_torch_data_loaders(tmp_path):
    pytest.importorskip("torch")
    if reason := netns.why_unavailable():
        pytest.skip(reason)
    (tmp_path / "program.py").write_text(_IN_WORKERS)
    command = netns.private([sys.executable, str(tmp_path / "program.py")])
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
