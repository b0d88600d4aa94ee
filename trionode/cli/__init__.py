"""The ``trionode`` command."""

import sys
from typing import NoReturn


def main() -> NoReturn:
    try:
        from .app import execute  # inside the try, because Ctrl-C may come during the imports

        sys.exit(execute(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
