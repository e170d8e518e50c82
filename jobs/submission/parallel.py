"""Overlap independent requests, and make each of them once."""

import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import wraps
from typing import Any, TypeVar, cast

WIDTH = 16

T = TypeVar("T")
R = TypeVar("R")
Method = TypeVar("Method", bound=Callable[..., Any])


def start(work: Callable[..., R], *arguments: Any) -> Future[R]:
    """Run in the background. Unlike an executor's thread, this one does not hold up Ctrl-C."""
    future: Future[R] = Future()
    threading.Thread(target=_settle, args=(future, work, *arguments), daemon=True).start()
    return future


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, with up to `WIDTH` calls at once. Calls may nest, since no pool is shared."""
    slots = threading.Semaphore(WIDTH)
    futures = []
    for item in items:
        slots.acquire()
        futures.append(start(work, item))
        futures[-1].add_done_callback(lambda _: slots.release())
    return [future.result() for future in futures]


def once(method: Method) -> Method:
    """Keep a method's result or error on its object, by arguments. Threads that ask meanwhile wait for it."""

    @wraps(method)
    def remembered(self: object, *arguments: Hashable) -> Any:
        mine: Future[Any] = Future()
        future = vars(self).setdefault("_results", {}).setdefault((method, *arguments), mine)
        if future is mine:
            _settle(mine, method, self, *arguments)
        return future.result()

    return cast(Method, remembered)


def _settle(future: Future[R], work: Callable[..., R], *arguments: Any) -> None:
    try:
        future.set_result(work(*arguments))
    except BaseException as error:
        future.set_exception(error)
