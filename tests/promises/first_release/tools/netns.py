"""Run a command in a private network that reaches nothing outside it, with optional slow hosts.

    python -m tools.netns [--hosts N] [--rate MBIT] [--round-trip MS] -- COMMAND...

From Python, run ``private(command)``, and call ``add_host()`` inside that command. Whatever the command
leaves running ends with it. Needs Linux, iproute2, and root or user namespaces; a delay also needs
vde-switch and vde-wirefilter, which work on kernels without netem.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

_MARK = "TOOLS_PRIVATE_NETWORK"
_SWITCH = "switch"
_SUBNET = "10.88.0"
_HOSTS_DIR = Path("/run/netns")

SWITCH_ADDRESS = f"{_SUBNET}.254"  # where hosts reach the command itself; not shaped


@dataclass(frozen=True)
class Host:
    """A network namespace with one link to the switch."""

    name: str
    address: str

    def command(self, command: Sequence[str]) -> list[str]:
        """The command line that runs ``command`` on this host."""
        return ["ip", "netns", "exec", self.name, *command]

    def sent_bytes(self) -> int:
        """What has left by this host's interface, headers included."""
        [link] = json.loads(_run(f"ip -n {self.name} -json -statistics link show eth0"))
        return link["stats64"]["tx"]["bytes"]

    def unplug(self) -> None:
        _run(f"ip link set {self.name} down")

    def plug(self) -> None:
        _run(f"ip link set {self.name} up")


def private(command: Sequence[str], options: Sequence[str] = ()) -> list[str]:
    """The command line that runs ``command`` in a new private network. Killing it ends all inside."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *user, "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*unshare, sys.executable, __file__, "--init", *options, "--", *command]


def why_unavailable() -> str | None:
    """Why this machine cannot make a private network, or ``None`` if it can."""
    for program in ("unshare", "ip", "tc"):
        if not shutil.which(program):
            return f"{program} is missing: a private network needs Linux, util-linux and iproute2"
    trial = subprocess.run(private(["true"]), capture_output=True, text=True)
    return f"cannot make a private network: {trial.stderr.strip()}" if trial.returncode else None


def require_private() -> None:
    if os.environ.get(_MARK) != _network_id():
        raise RuntimeError("this runs only in a private network: use python -m tools.netns -- COMMAND")


def add_host(*, rate_mbit: float | None = None, round_trip_ms: float | None = None) -> Host:
    """Add the next host: h0 at 10.88.0.1, h1 at 10.88.0.2, and so on.

    It sends and receives at most ``rate_mbit`` each, and is ``round_trip_ms`` from the switch and back.
    """
    require_private()
    number = len(list(_HOSTS_DIR.glob("*")))
    if number == 0:
        _add_bridge(_SWITCH)
        _run(f"ip address add {SWITCH_ADDRESS}/24 dev {_SWITCH}")
    name = f"h{number}"
    host = Host(name, f"{_SUBNET}.{number + 1}")
    _run(f"ip netns add {name}")
    _run(f"ip link add {name} type veth peer name eth0 netns {name}")
    _run(f"ip -n {name} address add {host.address}/24 dev eth0")
    for device in ("lo", "eth0"):
        _run(f"ip -n {name} link set {device} up")
    bridge = _add_delay(name, round_trip_ms / 2) if round_trip_ms else _SWITCH
    _run(f"ip link set {name} master {bridge} up")
    if rate_mbit:
        bucket = f"root tbf rate {rate_mbit}mbit burst 256kb latency 20ms"
        _run(f"tc qdisc add dev {name} {bucket}")
        _run(f"tc -n {name} qdisc add dev eth0 {bucket}")
    return host


def _add_bridge(name: str) -> None:
    _run(f"ip link add {name} type bridge")
    _run(f"ip link set {name} up")


def _add_delay(name: str, one_way_ms: float) -> str:
    """Return a new bridge, joined to the switch by two taps with a delay line between them."""
    bridge, near, far, hub = f"{name}-bridge", f"{name}-near", f"{name}-far", Path(f"/run/{name}-hub")
    _add_bridge(bridge)
    for tap, master in ((near, bridge), (far, _SWITCH)):
        _run(f"ip tuntap add {tap} mode tap")
        # The delay line reads a packet at a time, and the default queue would drop a window's burst.
        _run(f"ip link set {tap} master {master} txqueuelen 20000 up")
    _run(f"vde_switch --daemon --hub --tap {near} --sock {hub}")
    _wait_until((hub / "ctl").exists, "vde_switch")
    # wirefilter exits when its input ends, and has to outlive the caller.
    line = f"sleep infinity | wirefilter -v {hub}:tap://{far} -d {one_way_ms}"
    quiet = subprocess.DEVNULL
    subprocess.run(["setsid", "-f", "sh", "-c", line], stdin=quiet, stdout=quiet, stderr=quiet, check=True)
    _wait_until(lambda: "state UP" in _run(f"ip link show {far}"), "wirefilter")
    return bridge


def _wait_until(ready: Callable[[], bool], program: str) -> None:
    deadline = time.monotonic() + 10
    while not ready():
        if time.monotonic() > deadline:
            raise RuntimeError(f"{program} did not start: is it installed?")
        time.sleep(0.02)


def _run(line: str) -> str:
    done = subprocess.run(line.split(), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{line}: {done.stderr.strip()}")
    return done.stdout


def _network_id() -> str:
    return os.readlink("/proc/self/ns/net")


def _init(args: argparse.Namespace) -> int:
    """Be process 1 of the new namespaces: set them up, then reap orphans until the command ends."""
    if os.getpid() != 1:
        raise SystemExit("--init is for internal use")
    _run("mount -t tmpfs none /run")  # keeps our hosts' names apart from the machine's
    _run("ip link set lo up")
    os.environ[_MARK] = _network_id()
    for _ in range(args.hosts):
        add_host(rate_mbit=args.rate, round_trip_ms=args.round_trip)
    try:
        child = subprocess.Popen(args.command)
    except OSError as error:
        raise SystemExit(f"cannot run {args.command[0]}: {error.strerror}") from None
    while True:
        pid, status = os.wait()
        if pid == child.pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.netns", description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=0, help="run on one with: ip netns exec h0 PROGRAM")
    parser.add_argument("--rate", type=float, default=0, metavar="MBIT", help="each host's limit, each way")
    parser.add_argument("--round-trip", type=float, default=0, metavar="MS", help="each host to the switch")
    parser.add_argument("--init", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    if args.init:
        try:
            sys.exit(_init(args))
        except KeyboardInterrupt:
            sys.exit(130)
    options = [f"--hosts={args.hosts}", f"--rate={args.rate}", f"--round-trip={args.round_trip}"]
    os.execvp("unshare", private(args.command, options))


if __name__ == "__main__":
    main()
