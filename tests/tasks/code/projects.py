"""Projects on disk, for ``code=``."""

import importlib
import os
import sys
import textwrap
from pathlib import Path


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    importlib.invalidate_caches()
    return root


def evaluate(expression):
    """A task in which ``load`` imports a module."""
    return eval(expression, {"load": importlib.import_module, "os": os, "sys": sys, "Path": Path})


async def run(session, expression, **options):
    return await session.get(await session.submit(evaluate, expression, **options))
