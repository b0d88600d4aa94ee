import os
import threading
import traceback
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trionode.errors import ConfigError
from trionode.net.auth.secret import (
    Secret,
    default_secret_path,
    install_secret,
    load_secret,
    read_secret_file,
)

TEXT = "correct horse café staple"


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("TRIONODE_SECRET", raising=False)
    monkeypatch.delenv("TRIONODE_SECRET_FILE", raising=False)


def test_an_argument_beats_the_variable_which_beats_the_file(monkeypatch):
    install_secret("f" * 16)
    monkeypatch.setenv("TRIONODE_SECRET", "")
    assert load_secret().reveal() == "f" * 16
    monkeypatch.setenv("TRIONODE_SECRET", "e" * 16)
    assert load_secret().reveal() == "e" * 16
    assert load_secret("a" * 16) == load_secret(b"a" * 16) == load_secret(Secret("a" * 16)) != load_secret()


def test_a_named_file_comes_between_the_variable_and_the_default(monkeypatch, tmp_path):
    install_secret("f" * 16)
    monkeypatch.setenv("TRIONODE_SECRET_FILE", "")
    assert load_secret().reveal() == "f" * 16
    monkeypatch.setenv("TRIONODE_SECRET_FILE", str(tmp_path / "key"))
    with pytest.raises(ConfigError, match=r"TRIONODE_SECRET_FILE is set, and cannot read .*key"):
        load_secret()
    (tmp_path / "key").write_text("n" * 16 + "\n")
    assert load_secret().reveal() == "n" * 16
    monkeypatch.setenv("TRIONODE_SECRET", "e" * 16)
    assert load_secret().reveal() == "e" * 16


def test_racing_first_uses_agree_on_one_private_file(tmp_path):
    start = threading.Barrier(8)

    def first_use(_):
        start.wait()
        return load_secret()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(first_use, range(8))) == {load_secret()}
    assert list(default_secret_path().parent.iterdir()) == [tmp_path / "config/trionode/secret"]
    assert default_secret_path().stat().st_mode & 0o777 == 0o600


def test_the_default_is_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "")
    assert default_secret_path() == tmp_path / "home/.config/trionode/secret"


@pytest.mark.parametrize(
    "saved",
    [
        *[f"{TEXT}{end}".encode() for end in ("", "\n", "\r\n", " \n\n", "\r\n\x1a")],
        *[f"{TEXT}\r\n".encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")],
        unicodedata.normalize("NFD", TEXT).encode(),
        TEXT.replace(" ", "\xa0").encode(),
        TEXT.replace(" ", "\r\n").encode(),
    ],
)
def test_it_is_the_same_secret_however_it_was_saved(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    assert read_secret_file(tmp_path / "file").reveal() == TEXT
    install_secret(saved)
    assert load_secret() == load_secret(saved) == load_secret(f"{TEXT}\n")


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ("", "empty"),
        ("hunter2" + " " * 20, "shorter than 16"),
        ("hunter2hunter2é!!".encode("latin-1"), "UTF-8"),
        ("\x1b[32mhunter2hunter2hunter2", "plain text"),
        ("hunter2" * 5000, "longer"),
        (1234567890123456789, "must be text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_secret_is_refused_without_being_shown(bad, words):
    with pytest.raises(ConfigError, match=words) as caught:
        install_secret(bad)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not default_secret_path().exists()


def test_it_hides_itself():
    assert "horse" not in f"{Secret(TEXT)} {Secret(TEXT)!r}"


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_file_that_others_can_read_draws_a_warning(caplog):
    path = install_secret(TEXT)
    load_secret()
    assert not caplog.records
    path.chmod(0o644)
    load_secret()
    assert "chmod 600" in caplog.text


@pytest.mark.parametrize(("mode", "warns"), [(0o400, False), (0o440, False), (0o640, True), (0o444, True)])
def test_a_credential_draws_no_warning(caplog, mode, warns):
    install_secret(TEXT).chmod(mode)
    load_secret()
    assert bool(caplog.records) == warns


def test_unusable_paths_are_named(tmp_path):
    for path in (tmp_path / "missing", tmp_path):
        with pytest.raises(ConfigError, match="cannot read"):
            read_secret_file(path)
    (tmp_path / "config").touch()
    with pytest.raises(ConfigError, match=r"cannot write.*TRIONODE_SECRET"):
        load_secret()


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(min_size=10) | st.binary(min_size=10))
def test_anything_is_refused_or_survives_being_saved(typed):
    secret = None
    with suppress(ConfigError):
        secret = Secret(typed)
    if secret:
        assert Secret(secret.reveal().encode() + b"\n") == secret
