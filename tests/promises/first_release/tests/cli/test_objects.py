import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.cli.support import (
    HOSTILE,
    SPELT_OUT,
    TRIONODE,
    cli,
    cli_json,
    finish,
    read_until,
    refusal,
    started,
    terminal,
)
from tests.support import MiB
from tests.support.waiting import eventually_blocking


def test_a_file_is_put_pushed_listed_fetched_and_removed(alpha, beta):
    Path("model.bin").write_bytes(data := os.urandom(9 * MiB + 1))
    assert cli_json("put", "model.bin")["holders"] == ["alpha"]
    assert b"pushed model.bin to beta" in cli("push", "model.bin", "--to", "beta").stdout
    assert cli("ls", "mod").stdout.decode().splitlines()[1].split(None, 4) == [
        "model.bin", "9.0", "MiB", "file", "alpha, beta",
    ]  # fmt: skip
    assert cli("get", "model.bin", "--node", beta.address).stdout == data
    assert "'missing'" in refusal("rm", "missing", "model.bin")
    assert alpha.call("ls") == []


def test_a_folder_is_named_after_its_last_part_and_comes_back_whole(beta):
    Path("run 1/empty").mkdir(parents=True)
    Path("run 1/log").write_text("loss")
    assert cli_json("put", "run 1/", "--copies", "all")["holders"] == ["alpha", "beta"]
    cli("get", "run 1", "-o", "copy")
    assert Path("copy/log").read_text() == "loss" and Path("copy/empty").is_dir()
    assert "--replace" in refusal("get", "run 1", "-o", "copy")
    assert "-o PATH" in refusal("get", "run 1")


def test_a_repeated_to_reaches_every_node_named(alpha, beta):
    alpha.call("put", b"x", name="x")
    assert cli_json("push", "x", "--to", "beta", "--to", "alpha,beta")["to"] == ["beta", "alpha"]
    assert alpha.call("stat", "x").holders == ("alpha", "beta")


def test_put_reports_a_paths_name_as_ls_lists_it(alpha):
    Path("cafe\u0301").touch()
    assert cli_json("put", "cafe\u0301")["name"] == alpha.call("ls")[0].name == "caf\u00e9"


def test_a_file_never_replaces_a_folder(alpha):
    alpha.call("put", b"x", name="x")
    Path("photos/2020").mkdir(parents=True)
    assert "photos/x" in refusal("get", "x", "-o", "photos", "--replace")
    assert Path("photos/2020").is_dir()


def test_a_taken_name_is_refused_before_standard_input_is_read(alpha):
    alpha.call("put", b"old", name="x")
    with started("put", "-", "--name", "x") as process:  # its input never ends
        assert process.wait() == 1
        assert b"--replace" in process.stderr.read()
    cli("put", "--text", "", "--name", "x", "--replace")
    assert alpha.call("get", "x") == b""


def test_an_interrupted_put_leaves_nothing(alpha, private_home):
    with started("put", "-") as process:
        eventually_blocking(lambda: list(private_home.iterdir()))
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert not list(private_home.iterdir()) and not alpha.call("ls")


def test_arrays_leave_as_npy_and_plain_data_as_text_or_json(alpha):
    arrays = [
        np.asfortranarray(np.arange(60_000.0).reshape(200, 300)),
        np.array(7),
        np.zeros((0, 3)),
        np.array([1, 2], "M8[s]"),
        np.array([(1, 2.5)], [("a", ">i2"), ("b", "f8")]),
    ]
    for index, value in enumerate([*arrays, "é\n", {"a": [1, None]}]):
        alpha.call("put", value, name=str(index))
    cli("shell", input="".join(f"get {index} -o {index}\n" for index in range(7)).encode())
    for index, array in enumerate(arrays):
        np.testing.assert_array_equal(np.load(str(index)), array, strict=True)
    assert Path("5").read_bytes() == "é\n".encode()
    assert json.loads(Path("6").read_text()) == {"a": [1, None]}
    np.testing.assert_array_equal(np.load(io.BytesIO(cli("get", "0").stdout)), arrays[0])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_previews_fetch_little_and_never_unpickle(alpha, beta):
    beta.call("put", b"first line\n" * (2 * MiB), name="log")
    beta.call("put", np.zeros(65 * MiB, np.uint8), name="huge")
    beta.call("put", np.arange(1000, dtype=np.int16).reshape(10, 100), name="small")
    beta.call("put", {"w": np.ones(3), "step": 10**5000}, name="plain")
    beta.call("put", bytes(range(256)), name="binary")
    beta.call("put", Trap(), name="trap")
    before = alpha.call("statistics").bytes_received
    script = "".join(f"get {name} --json\n" for name in ("log", "huge", "small", "plain", "binary", "trap"))
    lines = cli("shell", input=script.encode()).stdout.splitlines()
    log, huge, small, plain, binary, trap = [json.loads(line)["preview"] for line in lines]
    assert log.startswith("first line\n") and "22.0 MiB" in log and len(log) < 1000
    assert "65.0 MiB" in huge
    assert "999]]" in small and "int16, shape (10, 100)" in small
    assert "<array float64 (3,)>" in plain
    assert "00 01 02" in binary
    assert "pickle" in trap and "Python" in refusal("get", "trap")
    assert not Path("sprung").exists()
    assert alpha.call("statistics").bytes_received - before < 8 * MiB


def test_what_others_wrote_reaches_a_terminal_as_text(alpha):
    alpha.call("put", HOSTILE.encode(), name=HOSTILE)
    for arguments in ["ls"], ["get", HOSTILE]:
        with terminal(*arguments, env={"NO_COLOR": "1"}) as child:
            shown, status = finish(child)
        assert status == 0 and SPELT_OUT in shown and "\x1b" not in shown
    script = f"stats\ntop\nls --json\nstat '{HOSTILE}'\nput '{HOSTILE}'"
    done = cli("shell", input=script.encode(), status=1)
    assert (done.stdout + done.stderr).decode().replace("\n", "").isprintable()


def test_a_narrow_terminal_loses_columns_but_no_part_of_a_name(alpha):
    alpha.call("put", b"x", name="weights/模型/latest")
    with terminal("ls", columns=30) as child:
        shown, _ = finish(child)
    assert "\x1b[1mNAME" in shown and shown.splitlines()[1] == "weights/模型/latest   1 B"


def test_a_closed_pipe_ends_a_command_quietly(alpha):
    alpha.call("put", bytes(8 * MiB), name="x")
    with started("get", "x") as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")
    closed = subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *TRIONODE, "get", "x"])
    assert closed.returncode == 0


def test_ctrl_c_works_while_a_pipe_is_full(alpha):
    alpha.call("put", bytes(8 * MiB), name="x")
    with started("get", "x") as process:
        process.stdout.read(10)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130


def test_watch_and_wait_follow_a_name(beta):
    with started("get", "w", "--wait") as waiting, started("watch", "w", "--json") as watching:
        eventually_blocking(lambda: cli_json("top")[0]["clients"] == 3)
        beta.call("put", b"1", name="w")
        assert waiting.stdout.read() == b"1"
        assert json.loads(watching.stdout.readline())["size"] == 1
        beta.call("put", b"22", name="w", replace=True)
        assert json.loads(watching.stdout.readline())["size"] == 2


def test_an_inbox_saves_what_is_pushed_to_it(alpha, beta):
    alpha.call("put", Trap(), name="trap")
    alpha.call("put", b"frame", name="frame")
    with started("inbox", "frames", "-o", "in", "--json", "--node", beta.address) as inbox:
        cli("push", "trap", "frame", "--to", "beta", "--inbox", "frames")
        trap, frame = [json.loads(inbox.stdout.readline()) for _ in range(2)]
        read_until(inbox.stderr, "is not saved")
    assert "path" not in trap and Path(frame["path"]).read_bytes() == b"frame"


READER = """
import trio, trionode

async def main():
    async with trionode.connect() as client:
        view = await client.get("held")
        print(flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


def test_stats_and_stat_say_who_holds_the_memory(alpha):
    alpha.call("put", np.zeros(MiB), name="held")
    with started(command=[sys.executable, "-c", READER]) as reader:
        reader.stdout.readline()
        shown = cli("shell", input=b"stats\nstat held\npeers\nstats --json").stdout.decode().splitlines()
    assert len([line for line in shown[:-1] if "view in" in line and f"pid {reader.pid}" in line]) == 2
    assert shown[-2].split()[:2] == ["beta", "alive"]
    assert json.loads(shown[-1])["memory_used"] >= 8 * MiB
