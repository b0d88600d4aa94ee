"""What the driver, the servers and the scripts agree on."""

import trionode

SERVERS = 5
STEADY = "n0"  # This server is frozen and cut off like the others, but never restarts.
HANG_S = 120
PEER_TIMEOUT_S = 6
LONGEST_FAULT_S = 2 * PEER_TIMEOUT_S
# The servers' ``limits.HOLD_S``. They remember a killed node for this long, and each rest must wait that out.
HOLD_S = 15

# These last for the whole run, and every script uses them. So they grow if they remember their users.
LANDMARK = "landmark"
LANDMARK_BYTES = bytes(range(256)) * 1024
SHARED_ACTOR = "shared"

# What a fault may cause. Anything else, CorruptObjectError above all, fails the run.
EXPECTED = (
    trionode.PeerUnreachableError,
    trionode.ObjectNotFoundError,
    trionode.ObjectLostError,
    trionode.PushError,
    trionode.WorkerCrashedError,
    trionode.UnschedulableError,
    trionode.ActorDiedError,
    trionode.ClosedError,  # The host is draining.
)
