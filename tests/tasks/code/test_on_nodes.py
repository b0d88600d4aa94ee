"""How code travels to the nodes, and what they keep of it."""

import errno
import os
import shutil
import tempfile

import pytest

import trionode
import trionode.blocking
from tests.support import SECRET, MiB
from tests.support.processes import node_process
from tests.support.waiting import eventually, wait_alive, wait_empty
from tests.tasks.code.projects import evaluate, run, write
from tests.tasks.support import held, nodes, received, same, where
from trionode import limits
from trionode.tasks.code import folders
from trionode.tasks.executor.worker_link import Worker
from trionode.tasks.owner import placement


@pytest.fixture
def unpacked(tmp_path_factory, monkeypatch):
    """Lists the folders of code on this machine."""
    parent = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(parent))
    monkeypatch.setattr(tempfile, "tempdir", str(parent))
    return lambda: list(parent.glob("trionode-code-*"))


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "project", {"app.py": "SIZE = 100_000", "late.py": "", "data.bin": "x" * MiB})


async def test_it_goes_once_a_node_draws_no_task_and_leaves_with_its_session(
    project, unpacked, gate, monkeypatch
):
    monkeypatch.setattr(placement, "MOVE_BYTES_PER_S", 1)  # A task would wait for ever to be with its bytes.
    async with nodes(0, 1, 1) as (a, b, c):
        async with trionode.connect(a.address, code=[project]) as client:
            await client.get_many([await client.submit(where, on="b") for _ in range(5)])
            await client.submit(held, gate, on="b")
            await gate.entered()
            assert await client.get_many([await client.submit(where) for _ in range(5)]) == [c.address] * 5
            assert [count // MiB for count in await received(b, c)] == [1, 1]
            assert [folder.stat().st_mode & 0o777 for folder in unpacked()] == [0o700, 0o700]
            await run(client, "os.chmod('.', 0o500)", on="c")
        await eventually(lambda: not unpacked())
        await wait_empty(a, b, c)


async def test_tiny_tasks_still_wait_inside_a_worker(project, monkeypatch):
    depths = []
    start = Worker.start
    monkeypatch.setattr(Worker, "start", lambda self, job: (depths.append(len(self.jobs)), start(self, job)))

    async def is_pipelined():
        await client.get_many([await client.submit(abs, number) for number in range(200)])
        return max(depths) > 0

    # A node's own submits are quick enough to make a queue.
    async with trionode.open_node(workers=1, code=[project]) as client:
        await eventually(is_pipelined)


async def test_a_rebuild_has_the_code_and_a_node_that_closes_removes_it(project, unpacked):
    async with trionode.open_node(code=[project]) as owner:
        async with trionode.open_node(peers=[owner.address], workers=1) as first:
            await wait_alive(owner, first.name)
            ref = await owner.submit(evaluate, "bytes(load('app').SIZE)")
            await owner.wait([ref])
            assert len(unpacked()) == 1
        assert unpacked() == []
        await wait_alive(owner)
        shutil.rmtree(project)
        async with trionode.open_node(peers=[owner.address], workers=1) as second:
            await wait_alive(owner, second.name)
            assert len(await owner.get(ref)) == 100_000


async def test_the_next_node_removes_only_what_a_killed_one_left(project, unpacked):
    async with (
        node_process(workers=1) as doomed,
        trionode.open_node(peers=doomed.address, code=[project]) as owner,
    ):
        await run(owner, "1")
        async with trionode.open_node():
            assert len(unpacked()) == 1
        await doomed.kill()
        async with trionode.open_node():
            assert unpacked() == []


@pytest.mark.parametrize("taken", ["the folder", "old files"])
async def test_what_a_cleaner_takes_is_put_back(connect, project, unpacked, taken):
    async with connect(code=[project]) as client:
        pid = await run(client, "Path('app.py').write_text('SIZE = 1') and os.getpid()")
        (folder,) = unpacked()
        if taken == "the folder":
            shutil.rmtree(folder)
        else:
            for path in list(folder.rglob("*")):
                if path.is_file() and path.name != "app.py":
                    path.unlink()
        seen = await run(
            client, "os.getpid(), load('late').__name__, load('app').SIZE, os.stat('data.bin')[6]"
        )
        assert seen == (pid, "late", 100_000 if taken == "the folder" else 1, MiB)
    await eventually(lambda: not unpacked())


@pytest.mark.parametrize("take", [os.unlink, lambda path: path.rename(path.with_name("moved"))])
async def test_a_single_file_is_put_back_but_scratch_files_cause_no_unpacking(
    connect, project, unpacked, take, monkeypatch
):
    write(project, {"deep/down/config.json": "{}"})
    async with connect(code=[project]) as client:
        for _ in range(2):
            assert await run(client, "Path('deep/down/config.json').read_text()") == "{}"
            take(*unpacked()[0].rglob("config.json"))
        assert await run(client, "Path('deep/down/config.json').read_text()") == "{}"
        monkeypatch.delattr(folders, "_write_missing")
        for _ in range(2):
            await run(client, "Path('scratch').touch(), os.unlink('scratch')")


async def test_a_file_that_stayed_at_home_is_explained(connect, project):
    write(project, {".gitignore": "*.csv", "table.csv": "1"})
    async with connect(code=[project]) as client, connect() as plain:
        for reading in (
            "open('table.csv')",
            "open(os.path.abspath('table.csv'))",
            "load('numpy').loadtxt('table.csv')",
        ):
            with pytest.raises(trionode.TaskError, match=r"table\.csv.*code= did not send it.*\.gitignore"):
                await run(client, reading)
        for session, path in (client, "/nowhere/table.csv"), (plain, "table.csv"):
            with pytest.raises(trionode.TaskError, match=r"table\.csv'\n"):
                await run(session, f"open({path!r})")


async def test_a_task_passes_its_code_on_by_naming_it_again(connect, project):
    def nested():
        with trionode.blocking.connect(secret=SECRET, code=["."]) as inner:
            return inner.get(inner.submit(lambda: __import__("app").SIZE))

    async with connect(code=[project]) as client:
        assert await client.get(await client.submit(nested)) == 100_000


async def test_a_full_disk_fails_only_the_tasks_that_meet_it(connect, project, monkeypatch):
    def full(path, data, mode):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async with connect(code=[project]) as client:
        with monkeypatch.context() as patch:
            patch.setattr(folders, "_write_file", full)
            with pytest.raises(trionode.StoreFullError, match=r"'farm'.*code=.*No space.*TMPDIR"):
                await run(client, "1")
        assert await run(client, "load('app').SIZE") == 100_000


async def test_many_tasks_with_a_large_env_share_it_and_fit_their_messages(farm, gate, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 2 * MiB)
    monkeypatch.setattr(placement, "_BATCH_S", 60)
    async with (
        trionode.open_node(peers=farm.address, secret=SECRET) as host,
        trionode.connect(host.address, secret=SECRET, env={"LARGE": "x" * 60_000}) as client,
    ):
        await client.get(await client.submit(same))
        first = await client.submit(held, gate)
        refs = [await client.submit(same, first) for _ in range(60)]
        results = host._parts.owner.graph.results
        assert len({id(results[ref._key].task.spec.env) for ref in refs}) == 1
        gate.open()
        assert await client.get_many(refs) == [None] * 60
