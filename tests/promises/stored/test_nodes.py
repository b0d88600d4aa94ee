"""Nodes go on from where a release left them: with its names, versions, bases and unfinished work."""

from pathlib import Path

import numpy as np
import pytest

import trionode
import trionode.blocking
from tests.cli.support import cli, refusal, started
from tests.promises.stored import samples
from tests.promises.stored.support import RELEASES, unpack
from tests.support import MiB
from tests.support.waiting import eventually, eventually_blocking

pytestmark = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reopen(folder, *peers, **options):
    return trionode.open_node(data_dir=folder, peers=[peer.address for peer in peers], **options)


async def wait_kept_on(node, name, *keepers):
    async def is_so():
        return (await node.stat(name)).keepers == keepers

    await eventually(is_so)


@pytest.mark.parametrize("release", RELEASES)
async def test_names_conflicts_and_deletes_stand(release):
    unpack(release, "names", ".")
    async with reopen("stale") as stale:
        assert await stale.get("deleted") == "old"
        async with reopen("a", stale) as a, reopen("b", a) as b:
            winner, loser, *rest = [info.name for info in await a.ls()]
            assert (winner, *rest) == ("both", "result", "two copies", "é/one", "é/other")
            assert loser.startswith("both.conflict-")
            assert sorted(await b.get_many([winner, loser])) == ["from a", "from b"]
            assert await b.lookup("é/one") == await b.lookup("é/other")
            assert await b.get("é/other") == "shared"
            assert (await b.get("result")).tobytes() == b"\7" * 100_000
            assert (await a.stat("two copies")).keepers == ("a", "b")


@pytest.mark.parametrize("release", RELEASES)
async def test_a_name_still_wants_its_copies(release):
    unpack(release, "names", ".")
    async with reopen("b", peer_timeout=2) as b, reopen("new", b, name="new", peer_timeout=2) as new:
        await wait_kept_on(b, "two copies", "b", "new")
        assert np.array_equal(await new.get("two copies"), samples.runs(MiB))


@pytest.mark.parametrize("release", RELEASES)
async def test_an_unfinished_push_resumes_by_itself_with_only_the_missing_blocks(release):
    unpack(release, "unfinished", ".")
    missing = samples.UNFINISHED_BYTES - int(Path("safe_bytes").read_text())
    async with reopen("source") as source, reopen("sink", source) as sink:
        await wait_kept_on(source, "x", "sink", "source")
        assert np.array_equal(await sink.get("x"), samples.runs(samples.UNFINISHED_BYTES))
        assert (await sink.statistics()).bytes_received == missing < samples.UNFINISHED_BYTES


async def test_a_history_has_its_versions_times_and_metadata_and_goes_on():
    unpack(2, "history", ".")
    async with reopen("a") as node:
        history = await node.history("model")
        assert [(info.version, info.created, info.metadata) for info in history] == [
            (6, samples.CLOCK, {}),
            (5, samples.CLOCK, {"step": 5, "loss": 0.2, "notes": ["é", None, {"best": False}]}),
            (4, samples.CLOCK, {"step": 4, "loss": 0.25, "notes": ["é", None, {"best": True}]}),
        ]
        for version, step in (6, 4), (5, 5), (4, 4):
            found = await node.get(await node.lookup("model", version=version))
            assert np.array_equal(found, samples.weights(step))
        await node.put(b"next", name="model", replace=True)
        assert [info.version for info in await node.history("model")] == [7, 6, 5]


async def test_a_base_still_gives_a_patch_and_a_cached_copy_costs_nothing():
    unpack(2, "bases", ".")
    async with reopen("trainer") as trainer, reopen("follower", trainer) as follower:
        assert np.array_equal(await follower.get("cached"), samples.weights(3))
        assert (await follower.statistics()).bytes_received == 0
        assert (await follower.stat("cached")).keepers == ("trainer",)
        assert np.array_equal(await follower.get("model"), samples.weights(2))
        assert (await follower.statistics()).bytes_saved > 0.9 * samples.weights(2).nbytes


async def test_a_copy_that_a_drain_made_goes_once_it_is_surplus():
    unpack(2, "stand_in", ".")
    async with reopen("spare", peer_timeout=2) as spare:
        assert await spare.get("x") == "handed over"
        async with reopen("home", spare, peer_timeout=2) as home:
            await wait_kept_on(home, "x", "home")


async def test_an_object_waits_for_the_name_that_it_was_written_for():
    unpack(2, "awaiting_name", ".")
    async with reopen("keeper") as keeper:
        assert await keeper.ls() == []
        async with reopen("witness", keeper) as witness:
            assert np.array_equal(await witness.get("x"), samples.weights(1))


def test_a_forgotten_node_is_still_known_as_that():
    unpack(2, "forgotten", ".")
    with trionode.blocking.open_node(data_dir="a") as node:
        cli("forget", "dead", "--node", node.address)
        assert "no node is named" in refusal("forget", "stranger", "--node", node.address)


def test_a_command_that_was_due_runs_though_the_path_is_right():
    unpack(2, "command_due", ".")
    inode = Path("srv/model").stat().st_ino
    with (
        trionode.blocking.open_node(data_dir="a") as node,
        started("watch", "model", "-o", "srv/model", "--exec", "touch ran", "--node", node.address),
    ):
        eventually_blocking(lambda: list(Path("srv").iterdir()) == [Path("srv/model")])
    assert Path("ran").exists() and Path("srv/model").stat().st_ino == inode
