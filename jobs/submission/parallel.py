"""Overlap independent requests, and make each of them once."""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from functools import wraps
from typing import Any, TypeVar, cast

from jobs.data.pool import ordered

WIDTH = 16

T = TypeVar("T")
R = TypeVar("R")
Method = TypeVar("Method", bound=Callable[..., Any])


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, with up to `WIDTH` calls at once. Calls may nest, since no pool is shared."""
    return list(ordered(work, items, WIDTH))


def once(method: Method) -> Method:
    """Keep a method's result or error on its object, by arguments. Threads that ask meanwhile wait for it."""

    @wraps(method)
    def remembered(self: object, *arguments: Hashable) -> Any:
        mine: Future[Any] = Future()
        future = vars(self).setdefault("_results", {}).setdefault((method, *arguments), mine)
        if future is mine:
            try:
                mine.set_result(method(self, *arguments))
            except BaseException as error:
                mine.set_exception(error)
        return future.result()

    return cast(Method, remembered)
