from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from sluicegate.interceptors import AsyncThrottleInterceptor, ThrottleInterceptor
from sluicegate.testing import FakeAsyncClient, FakeClient

ECHO = {
    "One": grpc.unary_unary_rpc_method_handler(lambda request, context: request),
    "Many": grpc.stream_stream_rpc_method_handler(
        lambda requests, context: (it for it in requests)
    ),
}
SERVICES = [grpc.method_handlers_generic_handler(it, ECHO) for it in ("t", "grpc.health.v1.Health")]


def user(details):
    return dict(details.invocation_metadata).get("user")


def threaded_server():
    interceptor = ThrottleInterceptor(FakeClient({"api": 1}, retry_after=1.5), "api", key=user)
    return grpc.server(ThreadPoolExecutor(2), SERVICES, [interceptor])


def aio_server():
    client = FakeAsyncClient({"api": 1}, retry_after=1.5)
    interceptor = AsyncThrottleInterceptor(client, "api", key=user)
    return grpc.aio.server(handlers=SERVICES, interceptors=[interceptor])


@pytest.fixture(params=[threaded_server, aio_server])
async def channel(request):
    server, is_aio = request.param(), request.param is aio_server
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start() if is_aio else server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        yield channel
    await server.stop(0) if is_aio else server.stop(0)


async def test_a_denied_call_gets_the_retry_time(channel):
    call = channel.unary_unary("/t/One")
    assert await call(b"hi", metadata=[("user", "a")]) == b"hi"
    assert await call(b"hi", metadata=[("user", "b")]) == b"hi"
    with pytest.raises(grpc.RpcError) as raised:
        await call(b"hi", metadata=[("user", "a")])
    assert raised.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    trailers = raised.value.trailing_metadata()
    assert (trailers["retry-after"], trailers["grpc-retry-pushback-ms"]) == ("2", "1500")


async def test_a_stream_is_charged_once(channel):
    call = channel.stream_stream("/t/Many")
    assert [it async for it in call(iter([b"1", b"2"]))] == [b"1", b"2"]
    assert await call().code() is grpc.StatusCode.RESOURCE_EXHAUSTED


async def test_health_checks_and_unknown_methods_are_free(channel):
    for _ in range(2):
        assert await channel.unary_unary("/grpc.health.v1.Health/One")(b"hi") == b"hi"
        assert await channel.unary_unary("/t/None")(b"").code() is grpc.StatusCode.UNIMPLEMENTED
