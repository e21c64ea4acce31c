from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

from sluicegate import Unavailable
from sluicegate.middleware import ASGIMiddleware, WSGIMiddleware
from sluicegate.testing import FakeAsyncClient, FakeClient


def wsgi_app(environ, start_response):
    start_response("200 OK", [("content-type", "text/plain")])
    return [b"hello"]


async def asgi_app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})


async def sent_by(app, **scope):
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, None, send)
    return sent


def wsgi():
    client = FakeClient({"api": 1}, retry_after=1.2)
    app = WSGIMiddleware(
        wsgi_app, client, "api", key=lambda it: it["HTTP_USER"], exempt=lambda it: it["HTTP_FREE"]
    )

    async def get(user, free=""):
        environ, started = {"HTTP_USER": user, "HTTP_FREE": free, "QUERY_STRING": ""}, []
        setup_testing_defaults(environ)
        validator(app)(environ, lambda *start: started.extend(start)).close()
        return int(started[0][:3]), dict(started[1]).get("retry-after")

    return client, get


def asgi():
    client = FakeAsyncClient({"api": 1}, retry_after=1.2)
    app = ASGIMiddleware(
        asgi_app, client, "api", key=lambda it: it["user"], exempt=lambda it: it["free"]
    )

    async def get(user, free=""):
        start, *_ = await sent_by(app, type="http", user=user, free=free)
        return start["status"], dict(start["headers"]).get(b"retry-after", b"").decode() or None

    return client, get


@pytest.mark.parametrize("make", [wsgi, asgi])
async def test_answers(make):
    client, get = make()
    assert await get("alice") == (200, None)
    assert await get("alice") == (429, "2")
    assert await get("alice", free="yes") == (200, None)
    assert await get("bob") == (200, None)
    assert await get("x" * 300) == (400, None)
    client.service.error = Unavailable("down")
    assert await get("carol") == (503, "1")


async def test_asgi_limits_websockets_and_not_lifespan():
    app = ASGIMiddleware(asgi_app, FakeAsyncClient({"api": 0}), "api")
    assert (await sent_by(app, type="lifespan"))[0]["status"] == 200
    assert await sent_by(app, type="websocket") == [{"type": "websocket.close"}]
    start, _ = await sent_by(app, type="websocket", extensions={"websocket.http.response": {}})
    assert (start["type"], start["status"]) == ("websocket.http.response.start", 429)


def test_the_wrong_kind_of_client_is_refused():
    with pytest.raises(TypeError, match="takes Client"):
        WSGIMiddleware(wsgi_app, FakeAsyncClient(), "api")
