"""TLS, mutual TLS and certificate renewal, on both ports."""

import ssl

import grpc
import pytest
import trustme

from sluicegate.v1 import throttle_pb2 as pb
from sluicegate.v1 import throttle_pb2_grpc as stubs
from tests.fronts.starts import refused_start
from tests.fronts.web import Web, add_with_http
from tests.harness.calls import refusal

TLS = {"cert": "cert.pem", "key": "key.pem"}
MUTUAL = TLS | {"client_ca": "clients.pem"}


class Peer:
    """A caller that trusts `authority`, with a certificate from `issuer` if there is one."""

    def __init__(self, authority, issuer=None):
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(self.context)
        identity = ()
        if issuer:
            own = issuer.issue_cert("caller.test")
            own.configure_cert(self.context)
            identity = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()
        self.credentials = grpc.ssl_channel_credentials(authority.cert_pem.bytes(), *identity)

    def web(self, replica):
        return Web(replica.web.port, self.context)

    def outcomes(self, replica, token=None):
        """Of one Acquire on each port, over new connections. None: the connection failed."""
        options = [("grpc.use_local_subchannel_pool", 1)]
        metadata = [("authorization", f"Bearer {token}")] if token else []
        with grpc.secure_channel(replica.target, self.credentials, options) as channel:
            acquire = stubs.ThrottleStub(channel).Acquire
            code = acquire.future(pb.AcquireRequest(domain="a"), 15, metadata).code().name
        try:
            return code, self.web(replica).acquire("a", token).status
        except OSError:
            return code, None


SERVED, CUT_OFF = ("OK", 200), ("UNAVAILABLE", None)


def issue(fleet, authority):
    server = authority.issue_cert("127.0.0.1")
    server.cert_chain_pems[0].write_to_path(fleet.folder / "cert.pem")
    server.private_key_pem.write_to_path(fleet.folder / "key.pem")


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def start(new_fleet, authority):
    def start(config, **options):
        fleet = new_fleet(config)
        issue(fleet, authority)
        authority.cert_pem.write_to_path(fleet.folder / "clients.pem")
        credentials = Peer(authority, authority).credentials
        return fleet, add_with_http(fleet, credentials=credentials, **options).start()

    return start


def test_tls_serves_no_plain_text(start, authority):
    _, replica = start({"tls": TLS})
    assert Peer(authority).outcomes(replica) == SERVED
    with grpc.insecure_channel(replica.target) as channel:
        acquire = stubs.ThrottleStub(channel).Acquire
        assert refusal(acquire, pb.AcquireRequest(domain="a"), 15)[0] == "UNAVAILABLE"
    with pytest.raises(ConnectionError):
        replica.web.acquire("a")
    assert replica.used("a")["burst"] == 2


def test_a_renewal_needs_no_restart_and_half_of_one_does_no_harm(start, authority):
    fleet, replica = start({"tls": TLS})
    renewed = trustme.CA()
    assert Peer(renewed).outcomes(replica) == CUT_OFF
    issue(fleet, renewed)
    assert (Peer(renewed).outcomes(replica), Peer(authority).outcomes(replica)) == (SERVED, CUT_OFF)
    authority.issue_cert("127.0.0.1").private_key_pem.write_to_path(fleet.folder / "key.pem")
    assert Peer(renewed).outcomes(replica) == SERVED
    (fleet.folder / "key.pem").unlink()
    assert Peer(renewed).outcomes(replica) == SERVED
    assert len(replica.events("kept the last good TLS certificate")) == 2
    assert replica.acquire("a").allowed  # on the connection made before the renewal


def test_mutual_tls_guards_quota_but_not_probes(start, authority):
    fleet, replica = start({"tls": MUTUAL}, host="0.0.0.0")
    other = trustme.CA()
    known, stranger, bare = Peer(authority, authority), Peer(authority, other), Peer(authority)
    assert (known.outcomes(replica), stranger.outcomes(replica)) == (SERVED, CUT_OFF)
    assert bare.outcomes(replica) == ("UNAVAILABLE", 401)
    assert [bare.web(replica).get(it).status for it in ("/healthz", "/readyz")] == [200, 200]
    replica.pause("b", 1)
    assert refusal(replica.reset, "b")[0] == "UNAUTHENTICATED"
    other.cert_pem.write_to_path(fleet.folder / "clients.pem")
    assert (known.outcomes(replica), stranger.outcomes(replica)) == (CUT_OFF, SERVED)


def test_with_caller_tokens_mutual_tls_needs_both(start, authority):
    _, replica = start({"tls": MUTUAL, "tokens": [{"env": "TOKEN"}]}, env={"TOKEN": "hush"})
    known = Peer(authority, authority)
    assert known.outcomes(replica, "hush") == SERVED
    assert known.outcomes(replica) == ("UNAUTHENTICATED", 401)
    assert Peer(authority).outcomes(replica, "hush") == ("UNAVAILABLE", 401)


@pytest.mark.parametrize("spoilt", ["key.pem", "clients.pem"])
def test_an_unusable_file_is_named(new_fleet, authority, spoilt):
    fleet = new_fleet({"tls": MUTUAL})
    issue(fleet, authority)
    (fleet.folder / "clients.pem").write_bytes(authority.cert_pem.bytes())
    (fleet.folder / spoilt).write_text("not PEM")
    assert spoilt in refused_start(fleet.add())


def test_tls_alone_does_not_open_a_port(new_fleet, authority):
    fleet = new_fleet({"tls": TLS})
    issue(fleet, authority)
    assert "--allow-anonymous" in refused_start(fleet.add(host="0.0.0.0"))
