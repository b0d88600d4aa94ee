"""A ``concurrent.futures.Executor`` that can stand in for ``ProcessPoolExecutor``.

A call goes from ``executor`` into the ``backlog``. The ``pool``'s thread takes it from there, and sends it as a
task, which ``worker`` runs.
"""

from .executor import TrionodeExecutor

__all__ = ["TrionodeExecutor"]
