"""Many transfers at once, in bounded memory. Threads are daemons, so that Ctrl-C never waits for the network."""

import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain, islice
from queue import Queue
from typing import TypeVar

from jobs.problems import Problem, ServiceError

T = TypeVar("T")
R = TypeVar("R")

BLOCK = 4 << 20
"""The most that a share takes in one request, and the most for which the service gives a checksum."""
MEMORY = 64 << 20
"""File content in flight."""
# A worker holds a socket and a file, and macOS allows a process 256 of them.
WORKERS = min(256, max(8, os.sysconf("SC_OPEN_MAX") // 3)) if hasattr(os, "sysconf") else 256

_FIRST_WORKERS = 16
_LARGE_FILES = 4
_QUICK_SECONDS = 2


class FileError(ServiceError):
    """One file failed; the others can still move."""


def block_size(size: int) -> int:
    """A blob has at most 50,000 blocks, and a shard needs a few for itself."""
    return max(BLOCK, size // 49_000)


def each_file(work: Callable[[T, int], object], items: Iterable[T], size: Callable[[T], int]) -> list[Problem]:
    """Call `work(item, lanes)` for all items: many small ones at once, or a few large ones with several lanes each.

    Returns what went wrong with single files. Any other error stops the work and is raised.
    """
    classes = defaultdict[int, list[T]](list)
    for item in items:
        weight = size(item)
        bound = 1 << (weight - 1).bit_length() if weight <= BLOCK else 2 * BLOCK
        classes[max(bound, MEMORY // WORKERS)].append(item)
    problems: list[Problem] = []

    def attempt(item: T) -> None:
        try:
            work(item, lanes)
        except FileError as error:
            problems.extend(error.problems)

    for bound, members in sorted(classes.items()):
        workers, lanes = MEMORY // bound, 1
        if bound > BLOCK:
            workers = min(_LARGE_FILES, len(members))
            lanes = max(2, MEMORY // block_size(max(map(size, members))) // workers)
        _Crew(attempt, members, workers).finish()
    return sorted(problems, key=str)


def ordered(work: Callable[[T], R], items: Iterable[T], lanes: int) -> Iterator[R]:
    """Like `map`, with up to `lanes` calls under way."""
    if lanes == 1:
        yield from map(work, items)
        return
    running = deque[Future[R]]()
    for item in items:
        running.append(start(work, item))
        if len(running) == lanes:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The same items, of which a thread starts to gather up to 150,000 now."""
    batches, source = Queue[Future[list[T]]](150), iter(items)

    def gather() -> None:
        while True:
            batch = Future[list[T]]()
            _fulfil(batch, lambda: list(islice(source, 1000)))
            batches.put(batch)
            if batch.exception() or not batch.result():
                return

    start(gather)
    return chain.from_iterable(iter(lambda: batches.get().result(), []))


def start(work: Callable[..., R], *arguments: object) -> Future[R]:
    future = Future[R]()
    threading.Thread(target=_fulfil, args=(future, work, *arguments), daemon=True).start()
    return future


def _fulfil(future: Future[R], work: Callable[..., R], *arguments: object) -> None:
    try:
        future.set_result(work(*arguments))
    except BaseException as error:
        future.set_exception(error)


class _Crew:
    """Each quick task recruits one more worker, so a fast link is filled and a slow one is not flooded."""

    def __init__(self, work: Callable[[T], None], items: Sequence[T], limit: int) -> None:
        self._work: Callable[..., None] = work
        self._queue = deque[object](items)
        self._vacancies = deque(range(limit))
        self._workers = deque[Future[None]]()

    def finish(self) -> None:
        try:
            for _ in range(_FIRST_WORKERS):
                self._recruit()
            errors = []
            while self._workers:
                errors.append(self._workers.popleft().exception())
        finally:
            self._queue.clear()
        if error := next(filter(None, errors), None):
            raise error

    def _recruit(self) -> None:
        try:
            if self._queue:
                self._vacancies.pop()
                self._workers.append(start(self._serve))
        except IndexError:
            pass

    def _serve(self) -> None:
        while True:
            try:
                item = self._queue.popleft()
            except IndexError:
                return
            began = time.monotonic()
            try:
                self._work(item)
            except BaseException:
                self._queue.clear()
                raise
            if self._vacancies and time.monotonic() - began < _QUICK_SECONDS:
                self._recruit()
