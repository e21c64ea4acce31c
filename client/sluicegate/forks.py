"""Tells objects that they now live in a forked child, where no thread or channel has survived."""

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def _after_fork(self) -> None: ...


_watchers: WeakSet[ForkAware] = WeakSet()
_inherited: list[object] = []


def watch(watcher: ForkAware) -> None:
    _watchers.add(watcher)


def abandon(state: object) -> None:
    """Keeps the parent's channels from the collector: closing them here could hang either side."""
    _inherited.append(state)


def _notify() -> None:
    for watcher in list(_watchers):
        watcher._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_notify)
