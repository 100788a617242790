"""Waits for coroutines from synchronous code, whether or not an event loop is running."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
_local = threading.local()


class _Helper:
    """A loop on a thread of its own. It lasts, since clients bind themselves to one loop."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, name="lmmagic-await", daemon=True).start()
        weakref.finalize(self, self.loop.call_soon_threadsafe, self.loop.stop)


@dataclass
class _Caller:
    """Waits for a program in another thread. If it is a coroutine, its `loop` is free meanwhile."""

    loop: asyncio.AbstractEventLoop | None = None
    is_cancelled: bool = False
    waiting: Future[Any] | None = None


# A context variable, since a cancellation must reach the queries that the user's code calls.
_callers: ContextVar[tuple[_Caller, ...]] = ContextVar("lmmagic_callers", default=())


async def in_thread(work: Callable[[], T]) -> T:
    """Run a program beside the loop. What it awaits runs on that loop, with the caller's queues."""
    caller, outcome = _Caller(asyncio.get_running_loop()), Future[T]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        _callers.set((*_callers.get(), caller))
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # Not a pool's thread: queries that await queries would use them all up.
    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    try:
        return await asyncio.wrap_future(outcome)
    finally:
        caller.is_cancelled = True
        if caller.waiting:
            caller.waiting.cancel()


@contextlib.contextmanager
def ending_workers() -> Iterator[None]:
    """Programs in threads that got a copy of this context stop at their next pass once it ends."""
    caller = _Caller()
    outer = _callers.set((*_callers.get(), caller))
    try:
        yield
    finally:
        caller.is_cancelled = True
        _callers.reset(outer)


def raise_if_cancelled() -> None:
    if any(caller.is_cancelled for caller in _callers.get()):
        raise KeyboardInterrupt("The caller was cancelled.")  # so that it ends as on an interrupt


def wait_for(make_awaitable: Callable[[], Any]) -> Any:
    """The awaitable is made inside the loop, as asyncio.gather requires."""

    async def awaited() -> Any:
        # A synchronous query that is called from here blocks this loop, and so cannot use it.
        _callers.set(tuple(caller for caller in _callers.get() if not caller.loop))
        value = make_awaitable()
        return await value if inspect.isawaitable(value) else value

    raise_if_cancelled()
    caller = next((caller for caller in reversed(_callers.get()) if caller.loop), None)
    if not (caller or hasattr(_local, "helper")):  # one for each thread, so that waits can nest
        _local.helper = _Helper()
    loop = (caller and caller.loop) or _local.helper.loop
    future = asyncio.run_coroutine_threadsafe(awaited(), loop)
    if caller:
        caller.waiting = future
    try:
        return future.result()
    finally:
        future.cancel()


def settle(value: Any) -> Any:
    """A call's result, awaited if it is a coroutine."""
    return wait_for(lambda: value) if inspect.iscoroutine(value) else value


def sync_iterator(items: Any) -> Iterator[Any]:
    iterator, end = aiter(items), object()
    return iter(lambda: wait_for(lambda: anext(iterator, end)), end)


def sync_context(manager: Any) -> contextlib.AbstractContextManager[Any]:
    class Synchronous:
        acquire = property(lambda _: manager.acquire)  # by which a lock is known

        def __enter__(self) -> Any:
            return wait_for(manager.__aenter__)

        def __exit__(self, *details: Any) -> Any:
            return wait_for(lambda: manager.__aexit__(*details))

    return Synchronous()
