"""The command. libFuzzer ends its process, so each target has its own."""

import argparse
import contextlib
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from tools import fuzz

_INSIDE = "--inside"  # That process must not import trionode before it is instrumented, which takes seconds.


def run_here(name, corpus, seconds):
    with atheris.instrument_imports(include=["trionode", "pathspec"]):
        from trionode.errors import TrionodeError

        from .targets import TARGETS

    logging.disable(logging.WARNING)  # Each damaged input would log one.
    target, samples = TARGETS[name]
    for number, sample in enumerate(samples()):
        Path(corpus, str(number)).write_bytes(sample)

    def attempt(data):
        with contextlib.suppress(TrionodeError):
            target(data)

    limits = [f"-max_total_time={seconds}", "-max_len=1024", "-timeout=10", "-rss_limit_mb=1024"]
    atheris.Setup([sys.argv[0], corpus, *limits, "-verbosity=0", "-print_final_stats=1"], attempt)
    atheris.Fuzz()


def run_apart(name, seconds):
    """Returns whether it passed."""
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus")
        corpus.mkdir()
        command = [sys.executable, "-m", "tools.fuzz", _INSIDE, name, str(corpus), str(seconds)]
        environment = {**os.environ, "TMPDIR": folder}  # The process ends without tidying up.
        run = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
    counts = [line.split()[-1] for line in run.stdout.splitlines() if "number_of_executed_units" in line]
    verdict = "FAILED" if run.returncode else "ok"
    print(f"{name}: {verdict} after {counts[0] if counts else '?'} inputs", flush=True)
    if run.returncode:
        print(run.stdout[-3000:], flush=True)
    return run.returncode == 0


def main():
    from .targets import TARGETS

    parser = argparse.ArgumentParser(
        prog="python -m tools.fuzz", description=fuzz.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    passed = [run_apart(name, args.seconds) for name in args.targets or TARGETS]
    sys.exit(passed.count(False))


if __name__ == "__main__":
    if sys.argv[1:2] == [_INSIDE]:
        run_here(*sys.argv[2:])
    else:
        main()
