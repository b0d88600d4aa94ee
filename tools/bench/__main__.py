"""Measure trionode against its targets, beside bare trio, Ray, Dask, torch's Gloo and rsync.

Each workload runs in a private network of its own. A baseline is skipped if it is not installed.
To merge, tabulate or plot saved results, see python -m tools.bench.report.
"""

import argparse
import compileall
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from tools import netns
from tools.bench import machine, results, table, workloads
from tools.bench.isolation import run_isolated
from tools.bench.rounds import Run

# Each with the module or the program that it needs.
MODULES = {
    "trionode": "trionode",
    "bare": "trio",
    "ray": "ray",
    "dask": "distributed",
    "gloo": "torch",
    "ProcessPoolExecutor": "concurrent.futures",
}
PROGRAMS = {"rsync": "rsync"}
SYSTEMS = MODULES | PROGRAMS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results, after each workload")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the code; not figures")
    parser.add_argument("--only", metavar="A,B", help=f"run only these of: {', '.join(SYSTEMS)}")
    parser.add_argument("--rounds", type=int, metavar="N", help="instead of each workload's own number")
    parser.add_argument("--list", action="store_true", help="describe the workloads")
    args = parser.parse_args()
    installed = [system for system, module in MODULES.items() if find_spec(module)]
    installed += [system for system, program in PROGRAMS.items() if shutil.which(program)]
    args.systems = args.only.split(",") if args.only else installed
    for what, asked, known in (
        ("workload", args.workloads, workloads.names()),
        ("installed system", args.systems, installed),
    ):
        if unknown := [name for name in asked if name not in known]:
            parser.error(f"no {what} {unknown[0]!r}: choose from {', '.join(known)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"no folder {args.json.parent}")
    return args


def main() -> int:
    args = parse_arguments()
    if args.list:
        for name in workloads.names():
            print(f"{name:20} {workloads.summary(name)}")
        return 0
    if reason := netns.why_unavailable():
        sys.exit(reason)
    for system, needed in SYSTEMS.items():
        if not args.only and system not in args.systems:
            print(f"running without {system}, because {needed} is not installed", file=sys.stderr)
    # As pip does for the baselines. Where Python may not write bytecode, each node would compile it anew.
    for folder in "trionode", "tools":
        compileall.compile_dir(machine.ROOT / folder, quiet=1)
    setting = machine.describe()
    outcomes = []
    for name in args.workloads or workloads.names():
        print(f"{name} ... ", end="", file=sys.stderr, flush=True)
        outcome = run_isolated(name, Run(args.systems, args.quick, args.rounds), setting)
        print(f"{'FAILED after ' if outcome.error else ''}{outcome.duration_s:.0f} s", file=sys.stderr)
        if outcome.error:
            print(outcome.error, file=sys.stderr)
        outcomes.append(outcome)
        if args.json:
            results.save(outcomes, args.json)
    print(table.text(outcomes))
    return 1 if any(outcome.error for outcome in outcomes) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
