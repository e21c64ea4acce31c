"""The HTTP listener, with metrics and probes, which need no credentials."""

import logging
import socket

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from ..config.fields import Address
from ..config.settings import Settings
from ..engine.engine import Engine
from .access import Gate
from .certificates import Certificates
from .grpc_server import cannot_listen
from .http_acquire import HttpAcquire
from .metrics import CONTENT_TYPE, Metrics

log = logging.getLogger(__name__)

BACKLOG = 4_096
IDLE_SECONDS = 75.0


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs each malformed request, quoting its headers and so perhaps a token."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)


log.addFilter(_is_our_fault)


class HttpServer:
    def __init__(self, engine: Engine, gate: Gate, metrics: Metrics, settings: Settings) -> None:
        self._engine = engine
        self._metrics = metrics
        self._app = web.Application()
        self._app.router.add_post(
            "/v1/acquire", HttpAcquire(engine, gate, metrics, settings).handle
        )
        self._app.router.add_get("/metrics", self._scrape)
        self._app.router.add_get("/healthz", self._health)
        self._app.router.add_get("/readyz", self._readiness)

    def bind(self, address: Address, certificates: Certificates | None) -> Address:
        self._tls = certificates.http_context() if certificates else None
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        both = address.host == "::"  # as gRPC takes it
        try:
            self._socket = socket.create_server(address, family=family, dualstack_ipv6=both)
        except (OSError, ValueError):
            raise cannot_listen(address) from None
        return Address(address.host, self._socket.getsockname()[1])

    async def start(self, grace_seconds: float) -> None:
        """`grace_seconds` is what `stop` gives the calls in flight."""
        self._runner = web.AppRunner(
            self._app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=IDLE_SECONDS,
            logger=log,
            shutdown_timeout=grace_seconds,
        )
        await self._runner.setup()
        await web.SockSite(
            self._runner, self._socket, ssl_context=self._tls, backlog=BACKLOG
        ).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _scrape(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.render(), headers={hdrs.CONTENT_TYPE: CONTENT_TYPE})

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        if cause := self._engine.why_not_ready():
            return web.Response(status=503, text=f"not ready: {cause}\n")
        return web.Response(text="ready\n")
