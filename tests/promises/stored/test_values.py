"""Every kind of value that a release stored comes back as it was put."""

import os
import stat

import numpy as np
import pytest

import trionode
import trionode.blocking
from tests.promises.stored import samples
from tests.promises.stored.support import PYTHON, RELEASES, probes, unpack
from tests.support import KiB


@pytest.fixture(params=RELEASES, ids="release {}".format)
def release(request):
    return request.param


def open_archive(release, name, folder, **options):
    unpack(release, name, folder)
    return trionode.open_node(data_dir=folder / "a", **options)


def assert_same(found, put):
    assert type(found) is type(put)
    library = type(put).__module__.partition(".")[0]
    if isinstance(put, dict):
        assert_same(list(found.items()), list(put.items()))
        assert getattr(found, "_metadata", None) == getattr(put, "_metadata", None)
    elif isinstance(put, list | tuple):
        for pair in zip(found, put, strict=True):
            assert_same(*pair)
    elif isinstance(put, np.ndarray):
        assert_same_array(found, put)
    elif library == "torch":
        assert_same_in_torch(found, put)
    elif library == "pandas":
        assert found.equals(put) and repr(found) == repr(put)
    elif isinstance(put, float | np.generic | Exception):
        assert repr(found) == repr(put)  # This tells -0.0 from 0.0, and holds for NaN.
    else:
        assert found == put


def assert_same_array(found, put):
    np.testing.assert_array_equal(np.asarray(found), np.asarray(put), strict=True)
    assert (found.flags.fnc, found.dtype.metadata) == (put.flags.fnc, put.dtype.metadata)
    if isinstance(put, np.ma.MaskedArray):
        assert np.array_equal(found.mask, put.mask)
        assert (found.fill_value, found.hardmask) == (put.fill_value, put.hardmask)


def assert_same_in_torch(found, put):
    import torch

    if isinstance(put, torch.nn.Module):
        assert repr(found) == repr(put)
        assert_same(found.state_dict(), put.state_dict())
    elif isinstance(put, torch.TypedStorage):
        assert (found.dtype, found.tolist()) == (put.dtype, put.tolist())
    else:
        torch.testing.assert_close(found, put, rtol=0, atol=0)
        assert (found.requires_grad, vars(found)) == (put.requires_grad, vars(put))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Torch's, of the sorts of tensor that it has deprecated.
@pytest.mark.parametrize("group", samples.GROUPS)
async def test_each_value_is_what_was_put(release, group, tmp_path):
    if group == "torch":
        pytest.importorskip("torch")
    put = {f"{group}/{label}": value for label, value in samples.GROUPS[group](release).items()}
    async with (
        open_archive(release, "values", tmp_path, memory=512 * KiB) as node,  # The largest are mapped.
        trionode.open_node(peers=[node.address]) as peer,
    ):
        assert [info.name for info in await node.ls(group + "/")] == sorted(put)
        for name, value in put.items():
            print(name)  # A failure shows the last.
            assert_same(await node.get(name), value)
            assert_same(await peer.get(name, copy=True), value)


@pytest.mark.skipif(PYTHON != "3.11", reason="not applicable: it holds bytecode")
async def test_a_recarray_whose_class_was_stored_by_value_is_numpys_own(tmp_path):
    async with open_archive(1, "recarray", tmp_path) as node:
        found = await node.get("x")
    assert found["f1"].tolist() == [1, 1]
    assert type(found) is np.recarray


async def test_what_was_shared_still_is_and_parts_can_be_read(release, tmp_path):
    put = samples.arrays(release)
    async with open_archive(release, "values", tmp_path, allow_pickle=False) as node:
        first, second = await node.get("plain/shared")
        assert first is second
        assert [entry.key for entry in await node.contents("arrays/in a dict")] == list(put["in a dict"])
        assert_same(await node.get("arrays/in a dict", keys=["records"]), {"records": put["records"]})
        assert_same(await node.get("arrays/>f8", rows=slice(1, 2)), put[">f8"][1:2])


async def test_tied_tensors_are_still_tied_and_can_be_picked(release, tmp_path):
    pytest.importorskip("torch")
    # Since the second release, a state dict is plain data.
    async with open_archive(release, "values", tmp_path, allow_pickle=release == 1) as node:
        state = await node.get("torch/state dict")
        state["0.weight"][0, 0] = -1
        assert state["2.weight"][0, 0] == -1
        picked = await node.get("torch/state dict", keys=["2.weight"])
        assert picked["2.weight"].flatten().tolist() == list(range(64))


def describe(root, *, follow=False):
    """The mode and the contents of each path. With ``follow``, a link to a file counts as that file."""
    found = {}
    for path in [root, *root.rglob("*")]:
        if path.is_symlink() and not (follow and path.is_file()):
            found[str(path.relative_to(root))] = os.readlink(path)
        else:
            contents = path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(root))] = stat.S_IMODE(path.stat().st_mode), contents
    return found


@pytest.fixture
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


async def test_files_and_folders_are_what_was_put(release, tmp_path, usual_umask):
    source = samples.make_folder(tmp_path / "source", release)
    async with open_archive(release, "paths", tmp_path) as node:
        parts = [".", "a/hollow", "a/large", "empty", "run", *["private/key"] * (release >= 2)]
        for number, part in enumerate(parts):
            await node.get_path(part, tmp_path / str(number))
            assert describe(tmp_path / str(number)) == describe(source / part, follow=True)
        files = {str(path.relative_to(source)): path for path in source.rglob("*") if path.is_file()}
        assert await node.get(".") == {name: path.read_bytes() for name, path in files.items()}
        assert await node.get(".", keys=["run"]) == {"run": b"#!/bin/sh\n"}


async def test_links_and_further_names_are_what_was_put(tmp_path, usual_umask):
    async with open_archive(2, "paths", tmp_path) as node:
        await node.get_path("with links kept", out := tmp_path / "out")
    assert describe(out) == describe(samples.make_folder(tmp_path / "source", 2))
    assert (out / "further name").samefile(out / "a/large")


@pytest.mark.parametrize("python", ["3.11", "3.14"])
async def test_code_runs_as_at_home_on_its_own_python_and_is_refused_on_another(release, python, tmp_path):
    async with open_archive(release, f"code_{python}", tmp_path) as node:
        if python != PYTHON:
            with pytest.raises(trionode.ConfigError, match=f"pickled by cpython {python}"):
                await node.get("main/probe_functions")
            return
        for name, probe in probes(release, {"__name__": __name__}).items():
            for home in "module", "main":
                assert (await node.get(f"{home}/{name}"))() == probe(), (home, name)
        guarded = await node.get("guarded")
        assert guarded.limit() == guarded.LIMIT == 7
        with pytest.raises(AttributeError, match="LOCK was left behind"):
            guarded.LOCK  # noqa: B018


async def test_an_actor_and_a_client_load(tmp_path):
    async with open_archive(2, "handles", tmp_path) as node:
        actor, client = await node.get_many(["actor", "client"])
        with pytest.raises(trionode.ActorDiedError, match="counter"):
            await node.get(await node.submit(actor.total))
    # Its host is long gone, so it is not used. Pickled again, it shows the options that it has.
    state = client.__getstate__()
    assert (type(client), client.host, state["reconnect"]) == (trionode.blocking.Client, "a", True)
    assert state["environment"]["env"] == {"MODE": "fast"}
    assert b"LIMIT = 7" in state["environment"]["code"][1]
