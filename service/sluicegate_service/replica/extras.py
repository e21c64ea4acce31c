"""The fronts that a config turns on. Each is imported only then, as its libraries are heavy."""

from typing import TYPE_CHECKING

from ..config.settings import Settings
from ..engine.engine import Engine
from ..fronts.access import Gate

if TYPE_CHECKING:
    from ..fronts.http_server import HttpServer
    from ..fronts.metrics import Metrics


def metrics() -> "Metrics":
    from ..fronts.metrics import Metrics

    return Metrics()


def http_server(engine: Engine, gate: Gate, metrics: "Metrics", settings: Settings) -> "HttpServer":
    from ..fronts.http_server import HttpServer

    return HttpServer(engine, gate, metrics, settings)
