"""Lets one async test drive either client."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sluicegate import Client


class ThreadedClient:
    """A Client whose every call runs in a thread of its own and can be awaited."""

    def __init__(self, *args, **options):
        self._client = Client(*args, **options)
        self._threads = ThreadPoolExecutor(1000)
        self.pool = self._client.pool

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            work = partial(getattr(self._client, name), *args, **kwargs)
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)

        return call


def start(call):
    return asyncio.ensure_future(call)


async def eventually(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if await result if asyncio.iscoroutine(result) else result:
            return
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)
