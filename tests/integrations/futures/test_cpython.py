"""CPython's own cases for executors, imported from the installed Python and run on ``TrionodeExecutor``.

They sleep, so they are slow. Debian ships them apart, in ``libpython3.X-testsuite``, which ``.ci/run`` installs.
"""

import importlib
import multiprocessing
import pkgutil
import sys
from pathlib import Path

import pytest

from trionode.integrations.futures import TrionodeExecutor

pytestmark = pytest.mark.slow

DEBIANS = Path(f"/usr/lib/python3.{sys.version_info.minor}/test")

SCRIPT = "its script imports the class from concurrent.futures. test_exit.py has the same case"
PRIVATE = "it reads ProcessPoolExecutor's private attributes"
RECYCLING = "there is no max_tasks_per_child"
NOT_APPLICABLE = {
    "test_interpreter_shutdown": SCRIPT,
    "test_submit_after_interpreter_shutdown": SCRIPT,
    "test_hang_gh83386": SCRIPT,
    "test_processes_terminate": f"{PRIVATE}. test_lifetime.py has the same case",
    "test_context_manager_shutdown": "it makes a ProcessPoolExecutor. test_lifetime.py has the same case",
    "test_del_shutdown": "it makes a ProcessPoolExecutor. test_lifetime.py has the same case",
    "test_shutdown_no_wait": "it makes a ProcessPoolExecutor. test_lifetime.py has the same case",
    "test_max_workers_too_large": "it is for Windows, and makes a ProcessPoolExecutor",
    "test_killed_child": f"{PRIVATE}, and here a crash fails only its own call",
    "test_traceback": "it wants the cause to be of a private class. test_calls.py checks the traceback",
    "test_saturation": f"{PRIVATE}, and passes a semaphore that only a child process can inherit",
    "test_idle_process_reuse_one": PRIVATE,
    "test_idle_process_reuse_multiple": PRIVATE,
    "test_max_tasks_per_child": RECYCLING,
    "test_max_tasks_per_child_defaults_to_spawn_context": RECYCLING,
    "test_max_tasks_early_shutdown": RECYCLING,
    "test_python_finalization_error": "it counts the threads that ProcessPoolExecutor starts",
}


def import_cases():
    """The names in what is one module before Python 3.11.5, and a package since."""
    test = pytest.importorskip("test")
    if (DEBIANS / "__init__.py").exists():
        test.__path__.append(str(DEBIANS))
    cases = pytest.importorskip("test.test_concurrent_futures")
    names = dict(vars(cases))
    for module in pkgutil.iter_modules(getattr(cases, "__path__", [])):
        if module.name != "test_interpreter_pool":
            names |= vars(importlib.import_module(f"{cases.__name__}.{module.name}"))
    return names


CPYTHON = import_cases()


class Executor(TrionodeExecutor):
    @property
    def _broken(self):
        """The initializer's case waits for this attribute of CPython's executors."""
        try:
            self.submit(int)
        except RuntimeError:
            return True
        return False


def on_trionode(name):
    cases = CPYTHON[name]
    bases = [cases, CPYTHON["ExecutorMixin"], CPYTHON["BaseTestCase"]]
    left_out = dict.fromkeys(NOT_APPLICABLE.keys() & dir(cases))
    ours = {"executor_type": Executor, "get_context": lambda _: multiprocessing.get_context("spawn")}
    return type(name, tuple(bases), {"__module__": __name__, **ours, **left_out})


TestExecutor = on_trionode("ProcessPoolExecutorTest")
TestWait = on_trionode("WaitTests")
TestAsCompleted = on_trionode("AsCompletedTests")
TestShutdown = on_trionode("ProcessPoolShutdownTest")
TestInitializer = on_trionode("InitializerMixin")
TestFailingInitializer = on_trionode("FailingInitializerMixin")
