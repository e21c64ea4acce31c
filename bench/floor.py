"""Servers that parse a request and return a ready-made answer, on the loop that Sluicegate uses."""

import asyncio
import sys

import grpc
import uvloop
from aiohttp import web

from sluicegate.v1 import throttle_pb2 as pb
from sluicegate.v1 import throttle_pb2_grpc as stubs

GRANT = pb.AcquireResponse(
    allowed=True, limit_name="burst", limit=10**12, remaining=10**12 - 1, reset_after_ms=3_600_000
)
BATCHES = {size: pb.AcquireBatchResponse(responses=[GRANT] * size) for size in (10, 100, 1000)}


class Nothing(stubs.ThrottleServicer):
    async def Acquire(self, request, context):
        return GRANT

    async def AcquireBatch(self, request, context):
        return BATCHES[len(request.requests)]


async def post(request):
    await request.read()
    return web.Response(body=b'{"allowed":true}', content_type="application/json")


async def serve(grpc_port, http_port):
    server = grpc.aio.server()
    stubs.add_ThrottleServicer_to_server(Nothing(), server)
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    app = web.Application()
    app.router.add_post("/v1/acquire", post)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", http_port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
