"""The cluster's secret: where it comes from, and one spelling however it was typed or saved."""

import hmac
import itertools
import json
import logging
import os
import shlex
import stat
import tempfile
import unicodedata
from contextlib import suppress
from pathlib import Path

from ... import limits
from ...errors import ConfigError
from ...values.paths.durable import sync_directory

logger = logging.getLogger("trionode")

_MAX_BYTES = 16 * limits.KiB  # Anything longer is the wrong file, and /dev/zero never ends.
_CURE = "use the line that `trionode secret` prints, or `openssl rand -hex 32`"


class Secret:
    """Text that must not be shown by accident. ``source`` names where it came from, for errors."""

    __slots__ = ("_text",)

    def __init__(self, text: str | bytes, *, source: str = "the secret") -> None:
        self._text = _normalise(text, source)

    def reveal(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return "Secret(<hidden>)"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and hmac.compare_digest(self._text.encode(), other._text.encode())

    def __hash__(self) -> int:
        return hash(self._text)


def load_secret(given: str | bytes | Secret | None = None) -> Secret:
    """``given``, else ``$TRIONODE_SECRET``, ``$TRIONODE_SECRET_FILE``, or the default file, made on first use."""
    if given is not None:
        return given if isinstance(given, Secret) else Secret(given)
    text = os.environ.get("TRIONODE_SECRET")
    if text:
        return Secret(os.fsencode(text), source="$TRIONODE_SECRET")
    named_file = os.environ.get("TRIONODE_SECRET_FILE")
    if named_file:
        try:
            return read_secret_file(named_file)
        except ConfigError as error:
            raise ConfigError(f"$TRIONODE_SECRET_FILE is set, and {error}") from error.__cause__
    path = default_secret_path()
    if not os.path.lexists(path):
        _write(path, os.urandom(32).hex().encode() + b"\n", replace=False)
    return read_secret_file(path)


def default_secret_path() -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    if not folder.is_absolute():  # The XDG specification says to ignore a relative one.
        try:
            folder = Path.home() / ".config"
        except RuntimeError:
            raise ConfigError("there is no home folder to keep the secret in; set $TRIONODE_SECRET") from None
    return folder / "trionode" / "secret"


def read_secret_file(path: str | os.PathLike[str]) -> Secret:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            status = os.fstat(file.fileno())
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the secret file {path}: {error.strerror}") from error
    secret = Secret(content, source=f"the secret in {path}")
    if _is_exposed(status):
        quoted = shlex.quote(os.path.expanduser(path))
        logger.warning("other users can read the secret file; if none needs to, run `chmod 600 %s`", quoted)
    return secret


def _is_exposed(status: os.stat_result) -> bool:
    if os.name != "posix" or not stat.S_ISREG(status.st_mode):
        return False
    if status.st_mode & stat.S_IROTH:
        return True
    # systemd and Kubernetes hand a credential over with mode 0440, and an administrator through a group.
    handed_over = stat.S_IMODE(status.st_mode) == 0o440 or status.st_uid != os.geteuid()
    return bool(status.st_mode & stat.S_IRGRP) and not handed_over


def install_secret(text: str | bytes) -> Path:
    """Make ``text`` this user's default secret, and return where it is kept."""
    content = Secret(text).reveal().encode() + b"\n"
    path = default_secret_path()
    _write(path, content, replace=True)
    return path


def keep_replaced_secret(replacement: Secret) -> Path | None:
    """Copy the default secret to a file beside it, and return that. None if nothing would be lost.

    It may be the only key to a running cluster, so no earlier copy is ever overwritten.
    """
    path = default_secret_path()
    try:
        if not path.is_file():
            return None
        content = path.read_bytes()
        with suppress(ConfigError):  # A file that is no valid secret is kept all the same.
            if Secret(content) == replacement:
                return None
        for number in itertools.count(1):
            kept = path.with_name(f"{path.name}.old-{number}")
            if not os.path.lexists(kept):
                _write(kept, content, replace=False)
            if kept.is_file() and kept.read_bytes() == content:
                break
    except OSError as error:
        raise ConfigError(
            f"cannot keep a copy of the present secret ({error.filename}: {error.strerror}), "
            "so it is not replaced: move that file aside first"
        ) from error
    return kept


def _write(path: Path, content: bytes, *, replace: bool) -> None:
    """The file appears whole or not at all. Without ``replace``, the first of several writers wins."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd, draft = tempfile.mkstemp(dir=path.parent, prefix=".secret-")  # Its mode is 0600.
        try:
            with open(fd, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(fd)
            if replace:
                os.replace(draft, path)
            else:
                _rename_if_absent(draft, path)
            sync_directory(path.parent)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
    except OSError as error:
        raise ConfigError(
            f"cannot write the secret file {path}: {error.strerror}; "
            "set $TRIONODE_SECRET, or point $XDG_CONFIG_HOME at a writable folder"
        ) from error


def _rename_if_absent(draft: str, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError:
        if not os.path.lexists(path):  # The file system has no hard links.
            os.rename(draft, path)


def _normalise(given: str | bytes, source: str) -> str:
    """Undo what editors and shells add. No error may quote the text, or chain one that does."""
    if not isinstance(given, str | bytes):
        raise ConfigError(f"{source} must be text, not {type(given).__name__}")
    if len(given) > _MAX_BYTES:
        raise ConfigError(f"{source} is longer than {_MAX_BYTES} bytes; {_CURE}")
    text = given if isinstance(given, str) else given.decode(json.detect_encoding(given), "replace")
    # A DOS editor ends the file with Ctrl-Z. All runs of white space are alike, since nobody can see which.
    words = text.replace("\ufeff", "").rstrip("\x1a").split()
    text = unicodedata.normalize("NFC", " ".join(words))
    undecodable = "\ufffd" in text
    has_control_or_surrogate = any(unicodedata.category(character) in ("Cc", "Cs") for character in text)
    if undecodable or has_control_or_surrogate:
        raise ConfigError(f"{source} is not plain text in UTF-8 or UTF-16; {_CURE}")
    if not text:
        raise ConfigError(f"{source} is empty; {_CURE}")
    if len(text.encode()) < limits.SECRET_MIN_BYTES:
        raise ConfigError(
            f"{source} is shorter than {limits.SECRET_MIN_BYTES} bytes, so it could be guessed; {_CURE}"
        )
    return text
