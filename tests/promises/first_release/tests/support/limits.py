"""The figures of the release's docs/limits.md that its tests read from ``trionode.limits``."""

from tests.support import KiB, MiB

OBJECT_BYTES = 1 << 40
NAME_BYTES = 1024
NODE_NAME_BYTES = 128
PLAIN_DEPTH = 64
TASK_RETURNS = 10_000
MESSAGE_BYTES = 32 * MiB
SMALL_BYTES = 64 * KiB
