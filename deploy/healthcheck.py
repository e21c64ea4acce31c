"""The image's health check: exits 0 if the replica in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection


def readiness(connection: HTTPConnection) -> tuple[bool, str]:
    connection.request("GET", "/readyz")
    response = connection.getresponse()
    return response.status == 200, response.read().decode().strip()


def probe(port: int) -> tuple[bool, str]:
    try:
        return readiness(HTTPConnection("127.0.0.1", port, timeout=2))
    except ConnectionResetError:  # what a TLS port does to plain text
        # The certificate names the service, not loopback, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return readiness(HTTPSConnection("127.0.0.1", port, timeout=2, context=context))


if __name__ == "__main__":
    try:
        ready, text = probe(int(os.environ["SLUICEGATE_HTTP"].rpartition(":")[2]))
    except OSError as error:
        ready, text = False, f"no answer: {error}"
    print(text)
    sys.exit(not ready)
