"""Shares blocking calls out among threads, where there are threads to be had."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def for_each_in_threads(work: Callable[[T], None], items: Sequence[T], most_threads: int) -> None:
    """Returns, or raises the first error, once no call is running. The caller's thread is one of them.

    A ``ThreadPoolExecutor`` would refuse all work once the main thread has ended, as in an ``atexit`` function.
    """
    remaining = iter(items)
    errors: list[BaseException] = []

    def take_items() -> None:
        try:
            for item in remaining:
                if errors:
                    return
                work(item)
        except BaseException as error:
            errors.append(error)

    threads = []
    for _ in range(min(most_threads, len(items)) - 1):
        thread = threading.Thread(target=take_items, name="trionode files")
        try:
            thread.start()
        except RuntimeError:  # The process is at its limit of threads, or is exiting.
            break
        threads.append(thread)
    take_items()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
