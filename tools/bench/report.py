"""Merge saved results and print them as a Markdown table. A workload's last run is the one kept."""

import argparse
from pathlib import Path

import msgspec

from tools.bench import results, table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="from tools.bench --json")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the merged results")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the main rows, as .png or .svg")
    args = parser.parse_args()
    try:
        outcomes = results.load(args.files)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"cannot read the results: {error}")
    if args.json:
        results.save(outcomes, args.json)
    if args.plot:
        from tools.bench import plot

        plot.draw(outcomes, args.plot)
    print(table.markdown(outcomes))


if __name__ == "__main__":
    main()
