"""A replica's HTTP port, through the standard library's client."""

import http.client
import json
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.harness.processes import free_port


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def cause(self):
        return self.json["error"]["message"]


class Web:
    """Each call makes a new connection."""

    def __init__(self, port, tls=None):
        self.port, self.tls = port, tls

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=15, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=15)

    def call(self, method, path, body=None, headers=None):
        connection = self.connect()
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path):
        return self.call("GET", path)

    def post(self, body, headers=None):
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self.call("POST", "/v1/acquire", body, headers)

    def acquire(self, domain, token=None, **fields):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self.post(json.dumps({"domain": domain, **fields}), headers)

    def metric(self, name, **labels):
        """The sum of the series that have those labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [it for family in families for it in family.samples]
        named = [it for it in samples if it.name == f"sluicegate_{name}"]
        return sum(it.value for it in named if labels.items() <= it.labels.items())


def add_with_http(fleet, args=(), **options):
    """A new replica, not yet started, with its HTTP port as `web`."""
    port = free_port()
    replica = fleet.add(["--http", f"127.0.0.1:{port}", *args], **options)
    replica.web = Web(port)
    return replica
