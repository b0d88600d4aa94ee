"""Five real servers under mixed work and faults, while scripts come and go. Nothing may be lost, and nothing grow.

    python -m tools.soak [--minutes 30] [--seed 1]

The minutes are cut into quarters. During each, clients work, scripts start and end or are killed, and servers
are frozen, cut off and restarted. After each comes a *rest*: all that was acknowledged is checked and deleted,
and the cluster is measured. So every rest has the same live state, and whatever has grown is a leak.

It fails on a wrong byte, a lost acknowledged object, a call that hangs, a traceback in a log, anything left after
the deletes, a measure that grows from the second quarter to the last, or if no version travelled as a patch.

It runs in a private network, keeps its files under $TMPDIR, and fails before it has 4 GB of memory or 5 GB of disk.
It writes and deletes gigabytes a minute. TMPDIR=/dev/shm spares the disk that, and the files then count as memory.
"""
