"""Clients that each send their next request as soon as the last is answered."""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def closed_loop(clients: int, send: Callable[[int], object]) -> Iterator[threading.Event]:
    """Calls `send` with 0, 1, 2 and so on until the yielded event is set or the block ends.

    Then it waits for the requests under way, and raises the error of any that failed.
    """
    numbers, done = itertools.count(), threading.Event()

    def keep_sending() -> None:
        while not done.is_set():
            send(next(numbers))

    with ThreadPoolExecutor(clients) as pool:
        senders = [pool.submit(keep_sending) for _ in range(clients)]
        try:
            yield done
        finally:
            done.set()
    for sender in senders:
        sender.result()
