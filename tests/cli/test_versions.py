import json
import time

import pytest
import trio

import trionode
from tests.cli.support import HOSTILE, SPELT_OUT, cli, finish, refusal, terminal
from tests.support.clusters import open_server
from trionode import ObjectInfo
from trionode.cli.object_info import age_text, kept_and_cached
from trionode.limits import KEPT_VERSIONS, METADATA_BYTES


def script(*lines):
    return list(map(json.loads, cli("shell", "--json", input="\n".join(lines).encode()).stdout.splitlines()))


def test_a_rollback_restores_the_object_its_metadata_and_its_copies_and_moves_no_bytes(alpha, beta):
    *_, old, before, rolled, after, history, chosen = script(
        "put --text good --name x --keep 3 --meta step=1 --meta note=a=b --copies 2",
        "put --text bad --name x --replace --meta step=2",
        "get x --version 1",
        "stats",
        "rollback x",
        "stats",
        "history x",
        "rollback x --version 2",
    )
    assert (old["version"], old["preview"], old["metadata"]) == (1, "good", {"step": "1", "note": "a=b"})
    assert (rolled["restored"], rolled["version"], rolled["id"]) == (1, 3, old["id"])
    assert (rolled["metadata"], rolled["keepers"]) == (old["metadata"], ["alpha", "beta"])
    assert before["bytes_sent"] == after["bytes_sent"]
    assert [(row["version"], row["metadata"]["step"]) for row in history] == [(3, "1"), (2, "2"), (1, "1")]
    assert (chosen["version"], beta.call("get", "x")) == (4, b"bad")


def test_a_rollback_says_what_it_pushed_out(alpha):
    for value in b"1", b"2", b"3":
        alpha.call("put", value, name="x", replace=True, keep=3)
    # The first keeps the oldest object under a new number, so only the second loses one.
    done = cli("shell", input=b"rollback x --version 1\nrollback x")
    assert done.stderr == b"That pushed out version 2, the oldest.\n"


@pytest.mark.parametrize("is_durable", [False, True])
async def test_a_rollback_to_a_version_with_no_copy_offers_the_others(tmp_path, is_durable):
    async with open_server(peer_timeout=0.5) as server:
        await server.put(b"1", name="x", keep=3)
        data_dir = tmp_path / "data" if is_durable else None
        async with trionode.open_node(name="trainer", peers=[server.address], data_dir=data_dir) as trainer:
            await trainer.put(b"2", name="x", replace=True)
        await server.put(b"3", name="x", replace=True)
        error = await trio.to_thread.run_sync(refusal, "rollback", "x", "--node", server.address)
        assert (
            "'x' stays at version 3, since no node that is up delivers version 2 (it was on 'trainer')"
            in error
        )
        assert error.rstrip().endswith("one that is kept: 1")


def test_mistakes_leave_the_name_alone(alpha):
    alpha.call("put", b"only", name="x")
    assert "no earlier version: it has only version 1. To keep more" in refusal("rollback", "x")
    assert "as in step=7" in refusal("put", "--text", "a", "--name", "x", "--meta", "step", status=2)
    assert alpha.call("stat", "x").version == 1


@pytest.mark.lengthy
def test_keep_and_meta_at_their_limits_and_past_them(alpha):
    put = "put", "--text", "a", "--name", "x", "--replace"
    longest = "v" * (METADATA_BYTES - 6)  # The dict, its key and the length of this take the rest.
    cli(*put, "--keep", KEPT_VERSIONS, "--meta", f"k={longest}")
    assert f"at most {KEPT_VERSIONS} versions" in refusal(*put, "--keep", KEPT_VERSIONS + 1, status=2)
    assert f"has {METADATA_BYTES + 1} bytes" in refusal(*put, "--meta", f"k={longest}v")
    assert [info.metadata for info in alpha.call("history", "x")] == [{"k": longest}]


def test_listings_show_versions_and_metadata_as_text(alpha, beta):
    alpha.call("put", bytes(2048), name="x", keep=2, metadata={HOSTILE: HOSTILE, "loss": float("nan")})
    alpha.call("put", bytes(1 << 20), name="x", replace=True, metadata={"note": "two words", "step": 2})
    beta.call("get", "x")
    with terminal("history", "x", env={"NO_COLOR": "1"}) as child:
        shown, status = finish(child)
    assert status == 0 and "\x1b" not in shown
    _, second, its_metadata, first, hostile = shown.splitlines()
    assert (second.split()[0], second.split()[3:]) == ("2", ["1.0", "MiB", "alpha", "beta"])
    assert (first.split()[0], first.split()[3:]) == ("1", ["2.0", "KiB", "alpha"])
    assert (its_metadata.strip(), hostile.strip()) == (
        'note="two words" step=2',
        f"{SPELT_OUT}={SPELT_OUT} loss=NaN",
    )
    with terminal("ls", env={"NO_COLOR": "1"}) as child:
        heading, row, total = finish(child)[0].splitlines()
    assert (row[heading.index("KEPT ON") :].split(), row[heading.index("CACHED ON") :]) == (
        ["alpha", "beta"],
        "beta",
    )
    assert (row.split()[4], row.split()[6], total) == ("2", "s", "1 name, 1.0 MiB")
    *rest, as_json = cli("shell", input=b"stat x\nhistory x --json").stdout.decode().splitlines()
    assert {"version   2", "kept on   alpha", 'metadata  note="two words" step=2'} <= set(rest)
    assert json.loads(as_json)[1]["metadata"] == {HOSTILE: HOSTILE, "loss": None}


def test_a_silent_holder_is_not_called_a_cache():
    info = ObjectInfo("id", "x", 0, "bytes", "", "owner", ("a", "b", "c"), keepers=("a",))
    assert kept_and_cached(info, silent={"b"}) == ("a, b?", "c")


@pytest.mark.parametrize(
    ("seconds", "text"), [(-500, "0 s"), (150, "2 min"), (3 * 3600, "3 h"), (1e6, "11 d"), (None, "-")]
)
def test_an_age(seconds, text):
    created = None if seconds is None else time.time() - seconds
    assert age_text(ObjectInfo("id", "x", 0, "bytes", "", "owner", (), created=created)) == text
