"""The command. It starts itself again in a private network, and supervises that process."""

import argparse
import os
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import trio

from tools import netns, soak

from . import logs
from .quarters import QUARTERS, Soak
from .scenario import HANG_S
from .supervisor import Bounds, OutOfBoundsError, supervise

# These are 1 GB short of what is promised, since a run goes on growing between two looks.
_MEMORY_BYTES = 3_000_000_000
_DISK_BYTES = 4_000_000_000
_PROCESSES = 200


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tools.soak", description=soak.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=30, help="of work; the rests come on top")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # A run that is cut short has then shown how far it came.
    if args.inside is None:
        sys.exit(_run_supervised(args.minutes))
    trio.run(Soak(args.inside, args.seed).run, 60 * args.minutes)


def _run_supervised(minutes):
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, it has to stay ignored.
            signal.signal(number, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="trionode-soak-"))
    for name in "data", "logs", "scripts", "tmp":
        (folder / name).mkdir()
    print(f"a failure leaves the logs in {folder / 'logs'}")
    os.environ["TRIONODE_SECRET"] = secrets.token_urlsafe()
    os.environ["TMPDIR"] = str(folder / "tmp")
    command = netns.private([sys.executable, "-m", "tools.soak", *sys.argv[1:], f"--inside={folder}"])
    bounds = Bounds(_MEMORY_BYTES, _DISK_BYTES, _PROCESSES, seconds=60 * minutes + QUARTERS * 3 * HANG_S)
    try:
        failure = "the soak failed" if supervise(command, folder, bounds) else None
    except OutOfBoundsError as error:
        failure = f"the soak was ended, since {error}"
    except KeyboardInterrupt:
        failure = "the soak was interrupted"
    finally:
        for name in "data", "scripts", "tmp":
            shutil.rmtree(folder / name)
    for traceback in logs.first_tracebacks(folder / "logs"):
        print(traceback)
        failure = failure or "a process logged a traceback"
    if failure is None:
        shutil.rmtree(folder)
        print("the soak passed")
    return failure


if __name__ == "__main__":
    main()
