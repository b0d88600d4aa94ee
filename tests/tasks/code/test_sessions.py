"""What each session's tasks see of ``code=`` and ``env=``."""

import importlib
import os
import sys

import pytest

import trionode.blocking
from tests.support import SECRET
from tests.tasks.code.projects import evaluate, run, write

# As setuptools and others make them. It finds a package and its submodules in a folder of any name.
EDITABLE_FINDER = """
    import importlib.machinery, importlib.util, sys

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name == "app":
                return importlib.util.spec_from_file_location(name, {folder!r} + "/__init__.py")
            if name.startswith("app."):
                return importlib.machinery.PathFinder.find_spec(name, [{folder!r}])
            if name == "other":
                return importlib.util.spec_from_file_location(name, {folder!r} + "/../elsewhere.py")

    sys.meta_path.insert({place}, Finder)
"""


async def test_two_sessions_on_one_node_each_have_their_own(connect, tmp_path):
    first = write(tmp_path / "first", {"app.py": "NAME = 'first'"})
    second = write(tmp_path / "second", {"app.py": "NAME = 'second'"})
    async with (
        connect(code=[first], env={"MODE": "one"}) as one,
        connect(code=[second], env={"MODE": tmp_path}) as two,
        connect() as plain,
    ):
        for _ in range(2):
            assert await run(one, "load('app').NAME, os.environ['MODE']") == ("first", "one")
            assert await run(two, "load('app').NAME, os.environ['MODE']") == ("second", str(tmp_path))
            seen = "load('importlib.util').find_spec('app'), os.getenv('MODE'), os.getcwd()"
            assert await run(plain, seen) == (None, None, os.getcwd())
    assert "MODE" not in os.environ


async def test_what_a_task_writes_stays_in_its_session(connect, tmp_path):
    write(tmp_path, {"note.txt": "original"})
    async with connect(code=[tmp_path]) as one, connect(code=[tmp_path]) as two:
        await run(one, "Path('note.txt').write_text('changed'), os.chdir('/')")
        assert await run(one, "Path('note.txt').read_text()") == "changed"
        assert await run(two, "Path('note.txt').read_text()") == "original"
    assert (tmp_path / "note.txt").read_text() == "original"


@pytest.mark.parametrize("place", [0, 99])
async def test_a_session_runs_the_code_as_it_opened_despite_an_editable_install(connect, tmp_path, place):
    project = write(tmp_path / "project", {"lib/__init__.py": "", "elsewhere.py": "NAME = 'installed'"})
    write(project, {"lib/version.py": "NUMBER = 1"})
    finder = EDITABLE_FINDER.format(folder=str(project / "lib"), place=place)
    site = write(tmp_path / "site", {"sitecustomize.py": finder})
    exec((site / "sitecustomize.py").read_text(), {})
    options = {"code": ["app"], "env": {"PYTHONPATH": site}}
    seen = (
        "load('app.version').NUMBER, bool(load('importlib.util').find_spec('app.added')), load('other').NAME"
    )
    async with connect(**options) as old:
        write(project, {"lib/version.py": "NUMBER = 2", "lib/added.py": ""})
        async with connect(**options) as new:
            assert await run(new, seen) == (2, True, "installed")
        assert await run(old, seen) == (1, False, "installed")


@pytest.mark.parametrize("folder", ["src/app", "lib"])
async def test_a_folder_covers_a_package_in_it_that_has_an_editable_install(connect, tmp_path, folder):
    files = {f"{folder}/__init__.py": "def where(): return __file__"}
    project = write(tmp_path / "project", files)
    site = write(tmp_path, {"finder.py": EDITABLE_FINDER.format(folder=str(project / folder), place=99)})
    exec((site / "finder.py").read_text(), {})
    app = importlib.import_module("app")
    async with connect(code=[project]) as client:
        assert "trionode-code-" in await client.get(await client.submit(app.where))


async def test_imports_and_paths_lead_where_they_do_at_home(connect, tmp_path):
    files = {
        "project/util.py": "NAME = 'outer'",
        "project/scripts/util.py": "NAME = 'beside the script'",
        "project/run.sh": "#!/bin/sh\necho ran",
        "config/settings.txt": "fast",
        "site/space/part/__init__.py": "NAME = 'in a namespace'",
        "site/lone.py": "NAME = 'lone'",
        "site/unsent.py": "",
    }
    write(tmp_path, files)
    (tmp_path / "project/run.sh").chmod(0o755)
    (tmp_path / "project/empty").mkdir()
    sys.path[:0] = [str(tmp_path / "project/scripts"), str(tmp_path / "site")]
    async with connect(code=["space.part", "lone", tmp_path / "project", f"{tmp_path}/config"]) as client:
        names = await run(client, "[load(name).NAME for name in ('util', 'space.part', 'lone')]")
        assert names == ["beside the script", "in a namespace", "lone"]
        assert await run(client, "load('importlib.util').find_spec('unsent')") is None
        assert await run(client, "Path('../config/settings.txt').read_text()") == "fast"
        assert await run(client, "os.listdir('empty'), os.popen('./run.sh').read()") == ([], "ran\n")
        child = "load('subprocess').check_output([sys.executable, '-Pc', 'import lone; print(lone.NAME)'])"
        assert await run(client, child) == b"lone\n"


async def test_one_function_goes_by_name_or_by_value_as_each_session_needs(connect, tmp_path):
    sys.path.insert(0, str(write(tmp_path, {"app.py": "def where(): return __file__"})))
    app = importlib.import_module("app")
    async with connect() as plain, connect(code=["app"]) as with_code:
        for _ in range(2):
            assert "trionode-code-" in await with_code.get(await with_code.submit(app.where))
            assert await plain.get(await plain.submit(app.where)) == app.__file__


async def test_a_missing_module_says_what_to_add(connect, tmp_path):
    files = {"app/__init__.py": "", "app/_version.py": "", "app/.gitignore": "_version.py", "unsent.py": ""}
    sys.path.insert(0, str(write(tmp_path, files | {"app/tools/late.py": ""})))
    cures = {
        "unsent": r"passing code=\['unsent'\] to connect",
        "app._version": r"\.gitignore.* with 'app\._version' in code=",
        "late": "add 'late' to code=",
        "nobody_has_this": "Install it on the worker's machine\n",
    }
    async with connect(code=["app"]) as client:
        sys.path.append(str(tmp_path / "app/tools"))
        for name, cure in cures.items():
            with pytest.raises(trionode.TaskError, match=cure):
                await run(client, f"load({name!r})")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_its_parent_s_code_and_variables(farm, tmp_path):
    write(tmp_path, {"app.py": "NUMBER = 1"})
    with trionode.blocking.connect(farm.address, secret=SECRET, code=[tmp_path], env={"A": "b"}) as client:
        write(tmp_path, {"app.py": "NUMBER = 2"})
        pid = os.fork()
        if not pid:
            try:
                seen = client.get(client.submit(evaluate, "load('app').NUMBER, os.environ['A']"), timeout=30)
                os._exit(0 if seen == (1, "b") else 1)
            finally:
                os._exit(2)
        assert os.waitpid(pid, 0)[1] == 0


async def test_a_package_can_look_up_its_own_version_and_entry_points(connect, tmp_path):
    files = {
        "src/my_app/__init__.py": "import importlib.metadata\nVERSION = importlib.metadata.version('my-app')",
        "site/my_app-1.2.dist-info/METADATA": "Name: my-app\nVersion: 1.2\n",
        "site/my_app-1.2.dist-info/entry_points.txt": "[my_plugins]\nfirst = my_app\n",
    }
    write(tmp_path, files)
    sys.path += [str(tmp_path / "src"), str(tmp_path / "site")]
    async with connect(code=["my_app"]) as client:
        assert await run(client, "load('my_app').VERSION") == "1.2"
        assert await run(client, "load('importlib.metadata').entry_points(group='my_plugins').names") == {
            "first"
        }
