"""The hardware and versions behind a figure."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import psutil

from trionode.limits import GiB

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("trionode", "trio", "trio-websocket", "numpy", "ray", "dask", "torch", "apache-beam")


def describe() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    setting = {
        "date": datetime.now(UTC).date().isoformat(),
        "cpu": model[1] if model else platform.machine(),
        "cores": str(len(os.sched_getaffinity(0))),
        "memory": f"{psutil.virtual_memory().total / GiB:.0f} GiB",
        "kernel": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
    }
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            setting[package] = metadata.version(package)
    with suppress(FileNotFoundError):
        setting["rsync"] = subprocess.check_output(["rsync", "--version"], text=True).split()[2]
    with suppress(OSError, subprocess.CalledProcessError):
        git = ["git", "describe", "--always", "--dirty"]
        setting["commit"] = subprocess.check_output(git, cwd=ROOT, text=True, stderr=subprocess.PIPE).strip()
    return setting
