"""The baseline for the ledger: the workflow in its plain form, one etcd call a step."""

import itertools
import time

import grpc
from aetcd import rpc

WINDOWS = {"burst": 3_600, "sustained": 86_400}
LIMIT = 10_000


class PlainForm:
    def __init__(self, address):
        channel = grpc.insecure_channel(address)
        self._kv, self._leases = rpc.KVStub(channel), rpc.LeaseStub(channel)
        self._session = self._leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=3_600)).ID
        self._numbers = itertools.count()

    def acquire(self, domain, txn_id):
        windows = {f"/plain/{domain}/{name}/": ttl for name, ttl in WINDOWS.items()}
        if any(self._is_full(window) for window in windows):
            return False
        lock = self._lock(f"/plain/{domain}/mutex/")
        try:
            leases = {window: self._lease(window, ttl) for window, ttl in windows.items()}
            if any(self._is_full(window) for window in windows):
                return False
            for window, lease in leases.items():
                key = f"{window}cnxns/{txn_id}/{int(time.time())}.{next(self._numbers)}"
                self._kv.Put(rpc.PutRequest(key=key.encode(), value=b"1", lease=lease))
            return True
        finally:
            self._kv.DeleteRange(rpc.DeleteRangeRequest(key=lock))

    def compare_and_put(self):
        """One transaction, as the least that any durable grant needs."""
        key = b"/plain/one"
        compare = rpc.Compare(
            key=key, target=rpc.Compare.MOD, result=rpc.Compare.LESS, mod_revision=2**62
        )
        put = rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=bytes(200)))
        return self._kv.Txn(rpc.TxnRequest(compare=[compare], success=[put])).succeeded

    def _is_full(self, window):
        return self._kv.Range(_under(f"{window}cnxns/", count_only=True)).count >= LIMIT

    def _lock(self, prefix):
        """There is one caller, so the lock is always free; more would only queue on it."""
        key = f"{prefix}{self._session:x}".encode()
        put = rpc.RequestOp(request_put=rpc.PutRequest(key=key, lease=self._session))
        self._kv.Txn(rpc.TxnRequest(success=[put, rpc.RequestOp(request_range=_under(prefix))]))
        return key

    def _lease(self, window, ttl):
        key = f"{window}lease".encode()
        if found := self._kv.Range(rpc.RangeRequest(key=key)).kvs:
            return int(found[0].value)
        lease = self._leases.LeaseGrant(rpc.LeaseGrantRequest(TTL=ttl)).ID
        self._kv.Put(rpc.PutRequest(key=key, value=b"%d" % lease, lease=lease))
        return lease


def _under(prefix, **options):
    return rpc.RangeRequest(key=prefix.encode(), range_end=f"{prefix[:-1]}0".encode(), **options)
