"""Who may use a C pointer, and when it is freed.

1. A pointer is used only between `enter` and `leave`.
2. It is freed once its handle is closing and has neither users nor children, by whichever thread
   makes that true. So a finalizer, which can run in any thread at any moment, can close it.
3. A finalizer can also run while its own thread holds the lock. A newcomer therefore registers
   first, and only then checks that the handle is still open; and every wait lets go of the lock.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .errors import BusyError, ClosedError, ForkedError

# A cancel does nothing until the C call has begun, so whoever waits repeats it.
CANCEL_INTERVAL_S = 0.005

Action = Callable[[int], None]

# Taken by its own name: Ctrl-C can break into a Condition's `with`, and leave the lock held.
_lock = threading.RLock()
_changed = threading.Condition(_lock)
_roots: list[Handle] = []


class User:
    """One use of a pointer. A long one can be asked to stop."""

    def __init__(self, is_long: bool = False) -> None:
        self.is_long = is_long
        self.thread_id: int | None = threading.get_ident()

    def ask_to_stop(self) -> None:
        """Never waits."""


class Handle:
    def __init__(
        self,
        kind: str,
        free: Action | None,
        parent: Handle | None,
        *,
        cancel: Action | None = None,
        closes_when_idle: bool = False,
    ) -> None:
        self.kind = kind
        self.pointer = 0  # set by the first user
        self.parent = parent
        self.closing = False
        self.forked = False
        self._free, self._cancel = free, cancel
        self._closes_when_idle = closes_when_idle
        self._users: list[User] = []
        self._children: list[Handle] = []
        self._freeing = False
        self._siblings = parent._children if parent else _roots
        with _lock:
            self._siblings.append(self)
            if parent and (parent.closing or parent.forked):
                self.close()
                parent.check()

    def check(self) -> None:
        if self.closing:
            raise ClosedError(f"the {self.kind} is closed")
        if self.forked:
            raise ForkedError(f"this {self.kind} was opened before a fork; open another")

    def enter(self, user: User) -> int:
        with _lock:
            self._users.append(user)
            try:
                self.check()
                if self._cancel and user.is_long and sum(u.is_long for u in self._users) > 1:
                    raise BusyError(f"the {self.kind} is busy with another call, or an open stream")
            except BaseException:
                self.leave(user)
                raise
            return self.pointer

    def leave(self, user: User) -> None:
        with _lock:
            if user in self._users:
                self._users.remove(user)
            _changed.notify_all()
        self._free_if_unused()

    @contextmanager
    def use(self, is_long: bool = False) -> Iterator[int]:
        user = User(is_long)
        try:
            yield self.enter(user)
        finally:
            try:
                self.leave(user)
            except BaseException:  # Ctrl-C came as it began to leave
                self.leave(user)
                raise

    def interrupt(self, only: User | None = None) -> None:
        """Asks the users to stop."""
        with _lock:
            for user in [user for user in self._users if user.is_long and only in (user, None)]:
                user.ask_to_stop()
                if self._cancel and self.pointer:
                    self._cancel(self.pointer)

    def stop(self, user: User) -> None:
        """Waits until the user has left."""
        with _lock:
            while user in self._users:
                self.interrupt(user)
                _changed.wait(CANCEL_INTERVAL_S)

    def close(self) -> None:
        """Closes the children too. What is in use is freed as its last user leaves."""
        with _lock:
            family = self._family()
            for handle in family:
                handle.closing = True
                handle.interrupt()
        for handle in reversed(family):
            handle._free_if_unused()

    def close_and_wait(self) -> None:
        self.close()
        with _lock:
            while self in self._siblings and not self._is_used_by_this_thread():
                for handle in self._family():
                    handle.interrupt()
                _changed.wait(CANCEL_INTERVAL_S)

    def _family(self) -> list[Handle]:
        return [self, *(each for child in tuple(self._children) for each in child._family())]

    def _is_used_by_this_thread(self) -> bool:
        """As it can be in a signal handler."""
        this = threading.get_ident()
        return any(user.thread_id == this for each in self._family() for user in each._users)

    def _free_if_unused(self) -> None:
        with _lock:
            if self._users or self._children or self._freeing:
                return
            if not (self.closing or self._closes_when_idle):
                return
            self.closing = self._freeing = True
            pointer, self.pointer = self.pointer, 0
            self._users.append(User())
        try:
            if pointer and self._free:
                self._free(pointer)
        finally:
            with _lock:
                self._siblings.remove(self)
                _changed.notify_all()
            if self.parent:
                self.parent._free_if_unused()


def join(thread: threading.Thread) -> None:
    """A finalizer may have broken in while its thread held the lock, which the other one needs."""
    while thread.is_alive():
        thread.join(CANCEL_INTERVAL_S)
        if thread.is_alive():
            with _lock:
                _changed.wait(CANCEL_INTERVAL_S)


def roots() -> list[Handle]:
    return list(_roots)


def _disown_all() -> None:
    """The threads that used the handles, and may have held the lock, are not in a forked child."""
    global _lock, _changed
    _lock = threading.RLock()
    _changed = threading.Condition(_lock)
    for root in _roots:
        for handle in root._family():
            handle.forked = True
            handle._users.clear()
            handle._freeing = False


@atexit.register
def _close_all() -> None:
    """A call that outlived the interpreter would have nothing to call back."""
    for root in roots():
        root.close_and_wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
