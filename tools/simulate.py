"""Runs the cluster simulator of ``tests/sim``.

python -m tools.simulate --seeds 5000     many seeds, with a line for each that fails
python -m tools.simulate --seed 17        one seed, with everything that happened in it
python -m tools.simulate --faults drain script --calls put_named    either, with only these kinds
python -m tools.simulate --scale          what transfers, silence and names cost, in simulated time
python -m tools.simulate --scale 64 --scenario broadcast --delay-ms 10    one of those, on longer links
"""

import argparse
import gc
import multiprocessing
import sys
from functools import partial

from tests.sim import scale
from tests.sim.faults import Faults
from tests.sim.simulation import simulate
from tests.sim.workload import Workload

_LEAST_PATCHED = 0.12  # Of the seeds. Half of them publish versions, and about half of those use a patch.


def _outcome(scenario, seed):
    report = simulate(seed, **scenario)
    gc.collect()
    gc.freeze()  # so that the next collection looks only at the next seed's objects
    return seed, report.failure, report.saved_bytes > 0


def run_many(seeds, jobs, scenario):
    failed = 0
    patched = 0
    with multiprocessing.Pool(jobs) as pool:
        for done, outcome in enumerate(pool.imap(partial(_outcome, scenario), seeds), 1):
            seed, failure, was_patched = outcome
            patched += was_patched
            if not done % 100:
                print(f"{done} of {len(seeds)}", file=sys.stderr)
            if failure:
                failed += 1
                first, *rest = failure.strip().splitlines()
                print(f"seed {seed}: {first[:300]} {rest[-1].strip() if rest else ''}", flush=True)
    print(f"{len(seeds)} seeds, {patched} with patches, {failed} failed")
    is_usual_mix = len(seeds) >= 100 and not scenario["calls"]
    if is_usual_mix and patched < _LEAST_PATCHED * len(seeds):
        print("too few seeds used patches to have tested them")
        return True
    return failed


def report_transfers(names, sizes, delay_s):
    print("| scenario | nodes | time | in one copy's time | origin sends | sent in vain | control traffic |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in names:
        scenario, usual_sizes = scale.SCENARIOS[name]
        # A scenario with no usual sizes has a fixed cast.
        for arguments in [[size] for size in sizes or usual_sizes] if usual_sizes else [[]]:
            cost = scenario(*arguments, delay_s=delay_s)
            print(
                f"| {name} | {cost.receivers} | {cost.seconds:.3f} s | {cost.time_copies:.2f} "
                f"| {cost.origin_copies:.2f} copies | {cost.wasted_bytes / 2**20:.1f} MiB "
                f"| {cost.control_bytes / 1000:,.0f} kB |",
                flush=True,
            )


def report_mesh(sizes, delay_s):
    print("| nodes | idle, each node | name change | its traffic |")
    print("| --- | --- | --- | --- |")
    for size in sizes:
        cost = scale.mesh(size, delay_s=delay_s)
        print(
            f"| {size} | {cost.idle_bytes_per_s / 1000:.1f} kB/s "
            f"| {cost.name_s * 1000:.1f} ms | {cost.name_bytes / 1000:.1f} kB |",
            flush=True,
        )


def report_scale(names, sizes, delay_ms):
    print(f"Links of 400 Mbit/s each way, {2 * delay_ms:g} ms of round trip, and simulated time.\n")
    transfers = [name for name in names if name != "mesh"]
    if transfers:
        report_transfers(transfers, sizes, delay_ms / 1000)
        print()
    if "mesh" in names:
        report_mesh(sizes or [8, 64, 256], delay_ms / 1000)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--jobs", type=int, help="processes to use (default: one a core)")
    parser.add_argument("--seed", type=int, help="run only this seed, and print its trace")
    parser.add_argument("--calls", nargs="+", choices=sorted(set(Workload.ALL_KINDS)), metavar="KIND")
    parser.add_argument("--faults", nargs="*", choices=sorted(set(Faults.ALL_KINDS)), metavar="KIND")
    parser.add_argument("--scale", type=int, nargs="*", metavar="NODES", help="how many nodes receive")
    scenarios = [*scale.SCENARIOS, "mesh"]
    parser.add_argument("--scenario", nargs="+", choices=scenarios, default=scenarios, help="for --scale")
    parser.add_argument("--delay-ms", type=float, default=scale.DELAY_S * 1000, help="one way, for --scale")
    options = parser.parse_args()
    if options.scale is not None:
        return report_scale(options.scenario, options.scale, options.delay_ms)
    scenario = {"calls": options.calls, "faults": options.faults}
    if options.seed is not None:
        report = simulate(options.seed, **scenario)
        print(*report.trace, report.failure or "passed", sep="\n")
        return bool(report.failure)
    return bool(run_many(range(options.first, options.first + options.seeds), options.jobs, scenario))


if __name__ == "__main__":
    sys.exit(main())
