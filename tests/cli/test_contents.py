"""``contents`` and ``get --key``."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.cli.support import cli, refusal
from tests.support import MiB


def in_shell(*lines, **options):
    done = cli("shell", "--json", input="\n".join(lines).encode(), **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_file_of_a_folder_on_another_node(alpha, beta):
    Path("run").mkdir()
    Path("run/large").write_bytes(large := os.urandom(9 * MiB))
    Path("run/script").write_text("true")
    Path("run/script").chmod(0o700)
    beta.call("put_path", Path("run").absolute(), name="run")
    before = alpha.call("statistics").bytes_received
    listed, saved, shown = in_shell("contents run", "get run --key script -o script", "get run --key script")
    assert listed[1] == saved["entry"] == {"key": "script", "size": 4, "dtype": None, "shape": None}
    assert Path("script").read_text() == shown["preview"] == "true" and os.access("script", os.X_OK)
    assert alpha.call("statistics").bytes_received - before <= 3 * MiB
    assert cli("get", "run", "--key", "large").stdout == large
    assert "the nearest are 'script'" in refusal("get", "run", "--key", "scrip")


def test_a_state_dict_is_listed_and_saved_without_torch(alpha):
    torch = pytest.importorskip("torch")
    weight = torch.arange(6.0).reshape(2, 3).T
    alpha.call("put", {"w": weight, "half": weight.bfloat16(), 7: {"lr": 0.5}}, name="model")
    Path("hidden/torch").mkdir(parents=True)
    Path("hidden/torch/__init__.py").write_text("raise SystemExit('torch was imported')")
    env = {"PYTHONPATH": os.pathsep.join(["hidden", os.environ.get("PYTHONPATH", "")])}
    assert [
        line.split(None, 4) for line in cli("contents", "model", env=env).stdout.decode().splitlines()[1:]
    ] == [
        ["w", "24", "B", "float32", "(3, 2)"],
        ["half", "12", "B", "bfloat16", "(3, 2)"],
        ["7", "8", "B"],
    ]
    whole, *_ = in_shell("get model", "get model --key w -o w", "get model --key 7 -o 7", env=env)
    assert "'half': <tensor bfloat16 (3, 2)>" in whole["preview"]
    assert np.array_equal(np.load(io.BytesIO(Path("w").read_bytes())), weight.numpy())
    assert json.loads(Path("7").read_text()) == {"lr": 0.5}
    assert "cannot hold a tensor of bfloat16" in refusal("get", "model", "--key", "half", env=env)
    assert "one tensor with --key" in refusal("get", "model", "-o", "all", env=env)


def test_an_object_without_parts_says_what_it_is(alpha):
    alpha.call("put", b"x", name="bytes")
    alpha.call("put", {"a": {1}}, name="pickle")
    assert "is of type bytes" in refusal("contents", "bytes")
    assert "leave out --key" in refusal("get", "bytes", "--key", "a")
    assert "this is a pickle" in refusal("contents", "pickle")
