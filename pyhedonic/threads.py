"""Sharing the cores: among threads, BLAS and the fits of a batch."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

import loky
from threadpoolctl import ThreadpoolController

from pyhedonic.errors import InputError

_SHARE: ContextVar[int | None] = ContextVar("cores", default=None)


def cores() -> int:
    """How many cores this work may use: its share in a batch, $PYHEDONIC_CORES, or all that are allowed."""
    chosen = os.environ.get("PYHEDONIC_CORES", "").strip()
    if chosen and not (chosen.isdecimal() and int(chosen)):
        raise InputError(f"$PYHEDONIC_CORES is {chosen!r}. Give a whole number of 1 or more, or unset it.")
    return _SHARE.get() or int(chosen or loky.cpu_count())  # loky heeds the affinity and a container's quota


@contextmanager
def core_share(count: int) -> Iterator[None]:
    token = _SHARE.set(count)
    try:
        yield
    finally:
        _SHARE.reset(token)


def shared_by_threads(
    setting: Callable[[], AbstractContextManager[Any]],
) -> Callable[[], AbstractContextManager[None]]:
    """For a process-wide setting: it is made when the first thread enters, and undone when the last leaves."""
    lock, stack, users = Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(setting())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return shared


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController()


@shared_by_threads
def serial_blas() -> AbstractContextManager[Any]:
    """One BLAS thread: faster on small matrices, and rounding does not depend on the core count."""
    return _thread_pools().limit(limits=1, user_api="blas")


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` over the cores, in order, for NumPy work that releases the interpreter lock."""
    with serial_blas(), ThreadPoolExecutor(cores()) as pool:
        # Only a few are under way at once, so that finished blocks do not pile up.
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
