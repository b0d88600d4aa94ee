"""Which files ``code=`` sends, and what it refuses. No node is needed."""

import os
import socket
import sys
from pathlib import Path

import pytest

import trionode
import trionode.blocking
from tests.support import KiB
from tests.tasks.code.projects import write
from trionode import ConfigError, LimitError, limits
from trionode.tasks.code.entries import find_entries
from trionode.tasks.code.listing import CodeListing


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sys.path.insert(0, str(tmp_path))
    return lambda *names, **more: write(tmp_path, dict.fromkeys(names, "") | more)


def listed(*code):
    sources = [os.path.relpath(file.source) for file in CodeListing(find_entries(code)).files.values()]
    return sorted(source for source in sources if not source.endswith(".gitignore"))


@pytest.mark.parametrize(
    ("outer", "inner", "kept"),
    [
        ("*.o", "", "a/b/x.py a/x.py x.py"),
        ("*.o", "!y.o", "a/b/x.py a/b/y.o a/x.py x.py"),
        ("*.o", "!b/", "a/b/x.py a/x.py x.py"),
        ("/x.py", "/x.py", "a/b/x.py a/b/y.o"),
        ("b/", "!b/x.py", "a/x.py x.py"),
        ("x.py/", "b", "a/x.py x.py"),
        ("a/**\n!a/x.py", "", "a/x.py x.py"),
        ("a/**/", "", "a/x.py x.py"),
        ("*\n!*/\n!*.py", "", "a/b/x.py a/x.py x.py"),
        ("\ufeff*.o  \r\n# x.py\n\n!\n/\n[z-a]\nbad\\", "", "a/b/x.py a/x.py x.py"),
    ],
)
def test_patterns_mean_what_they_do_to_git(project, outer, inner, kept):
    project("x.py", "a/x.py", "a/b/x.py", "a/b/y.o", **{".gitignore": outer, "a/.gitignore": inner})
    assert listed(".") == kept.split()


def test_what_is_never_source_stays(project):
    project(
        "x.py", ".git/HEAD", "a/.git", "a/__pycache__/x.pyc", "env/pyvenv.cfg", "conda/conda-meta/history"
    )
    assert listed(".") == ["x.py"]


@pytest.mark.parametrize("top", [".git/HEAD", "pyproject.toml"])
def test_the_folders_above_count_up_to_the_project_s_top(project, top):
    rules = {".gitignore": "*.py", "top/.gitignore": "*.key\n/src/pkg/big"}
    project(f"top/{top}", "top/src/pkg/x.py", "top/src/pkg/x.key", "top/src/pkg/big/x.py", **rules)
    assert listed("top/src") == ["top/src/pkg/x.py"]


def test_a_package_inside_a_folder_goes_once_and_under_its_rules(project):
    project("pkg/__init__.py", "pkg/x.key", **{".gitignore": "*.key"})
    assert listed(".", "pkg", Path("pkg")) == ["pkg/__init__.py"]


def test_a_repository_inside_another_has_its_own_rules(project):
    rules = {".gitignore": "*", "inner/.gitignore": "*.key"}
    project(".git/HEAD", "inner/.git", "inner/src/x.py", "inner/src/x.key", **rules)
    assert listed("inner/src") == ["inner/src/x.py"]


def test_an_entry_goes_even_if_it_is_ignored(project):
    project(".git/HEAD", "pkg/__init__.py", "pkg/_version.py", **{".gitignore": "_version.py\n*.so"})
    project("env/pyvenv.cfg", "env/lib/fast/__init__.py", "env/lib/fast/x.so", **{"env/.gitignore": "*"})
    sys.path.insert(0, os.path.abspath("env/lib"))
    assert listed("pkg") == ["pkg/__init__.py"]
    assert listed("pkg._version") == ["pkg/__init__.py", "pkg/_version.py"]
    assert listed("fast") == ["env/lib/fast/__init__.py", "env/lib/fast/x.so"]


def test_links_are_followed_and_what_is_no_file_is_left_out(project):
    project("outside/x.py", "in/y.py")
    for name, target in {"folder": "../outside", "file": "y.py", "up": ".", "no": "gone", "me": "me"}.items():
        Path("in", name).symlink_to(target)
    os.mkfifo("in/pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("in/socket")
        assert listed("./in") == ["in/file", "in/folder/x.py", "in/y.py"]


def test_a_bare_word_is_a_module_of_the_user_s_or_else_a_folder(project):
    project("pkg/__init__.py", "src/x.py", "code/x.py", "lone.py")
    kinds = [entry.is_folder for entry in find_entries(["pkg", "./pkg", "src", "code", "lone"])]
    assert kinds == [False, True, True, True, False]


def test_too_much_is_refused_before_it_is_read(project):
    project("x.py", "data/huge.bin", "data/large.bin")
    os.truncate("data/huge.bin", 1 << 39)
    os.truncate("data/large.bin", 1 << 30)
    with pytest.raises(LimitError, match=r"(?s)\.gitignore.*524,288.0 MiB.*huge\.bin.*large\.bin"):
        trionode.blocking.open_node(code=["."])


def test_too_many_files_are_refused(project, monkeypatch):
    project("x.py", *(f"images/{number}" for number in range(30)))
    monkeypatch.setattr(limits, "CODE_ENTRIES", 33)  # With the two folders.
    assert len(listed(".")) == 31
    project("images/one more")
    with pytest.raises(LimitError, match=r"(?s)over 33 files.*\.gitignore.*images\n"):
        listed(".")


def test_code_may_have_the_most_bytes_and_no_more(project):
    project("data.bin", **{"x.py": "1"})
    os.truncate("data.bin", limits.CODE_BYTES - 1)
    assert len(listed(".")) == 2
    os.truncate("data.bin", limits.CODE_BYTES)
    with pytest.raises(LimitError, match=r"(?s)limit is 100\.0 MiB.*\.gitignore.*data\.bin"):
        listed(".")


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"code": "pkg"}, TypeError, r"code=\['pkg'\]"),
        ({"code": 3}, TypeError, "not int"),
        ({"code": [os]}, TypeError, "a str or a Path"),
        ({"code": [""]}, ConfigError, "current folder"),
        ({"code": ["absent"]}, ConfigError, "'absent', which is neither a module"),
        ({"code": ["absent.part"]}, ConfigError, "cannot be imported"),
        ({"code": [Path("absent")]}, ConfigError, "no folder"),
        ({"code": ["lone.py"]}, ConfigError, "is a file"),
        ({"code": ["sys"]}, ConfigError, "no files of its own"),
        ({"code": ["__main__"]}, ConfigError, "by value"),
        ({"code": ["trionode"]}, ConfigError, "its own node's"),
        ({"code": ["./env"]}, ConfigError, "virtual environment"),
        ({"env": ["A=b"]}, TypeError, "maps names to values"),
        ({"env": {"A": 1}}, TypeError, "'A' is int"),
        ({"env": {1: "a"}}, TypeError, "names in env"),
        ({"env": {"A=hidden": "c"}}, ConfigError, "no '='"),
        ({"env": {"": "c"}}, ConfigError, "a name is"),
        ({"env": {"A": "hidden\0"}}, ConfigError, "NUL"),
        ({"env": {"A": "hidden\udc80"}}, ConfigError, "Unicode"),
        ({"env": {"A": "hidden" * 11 * KiB}}, LimitError, "as arguments"),
    ],
)
def test_bad_options_say_what_is_wrong(project, options, error, text):
    project("lone.py", "env/pyvenv.cfg")
    with pytest.raises(error, match=text) as caught:
        trionode.blocking.open_node(**options)
    assert "hidden" not in str(caught.value)
