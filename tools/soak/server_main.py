"""The ``trionode`` command, with the soak's shorter ``HOLD_S``."""

from trionode import cli, limits

from .scenario import HOLD_S

if __name__ == "__main__":
    limits.HOLD_S = HOLD_S
    cli.main()
