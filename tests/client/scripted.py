"""A real gRPC server whose answers a test controls, for what the service will not do on demand."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from sluicegate.v1 import throttle_pb2 as pb
from sluicegate.v1 import throttle_pb2_grpc as rpc


class Scripted(rpc.ThrottleServicer):
    """Grants everything, echoing each txn_id as the limit's name."""

    def __init__(self, address="127.0.0.1:0", credentials=None):
        self.calls = []  # the requests of each RPC
        self.peers = set()
        self.streams = 0
        self.authorization = None
        self.status = None  # fails every RPC
        self.item_status = {}  # by txn_id; fails that item of a batch
        self.held = set()  # domains and txn_ids whose RPCs wait for `release`
        self._released = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(32), options=[("grpc.so_reuseport", 0)])
        rpc.add_ThrottleServicer_to_server(self, self._server)
        if credentials:
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self.target = f"127.0.0.1:{self.port}"
        self._server.start()

    @property
    def txn_ids(self):
        return [request.txn_id for call in self.calls for request in call]

    def release(self):
        self._released.set()

    def stop(self):
        self.release()
        self._server.stop(0).wait()

    def Acquire(self, request, context):
        return self._answer([request], context)[0]

    def AcquireBatch(self, batch, context):
        return pb.AcquireBatchResponse(responses=self._answer(list(batch.requests), context))

    def AcquireBatches(self, batches, context):
        self.streams += 1
        return (self.AcquireBatch(batch, context) for batch in batches)

    def _answer(self, requests, context):
        self.peers.add(context.peer())
        self.authorization = dict(context.invocation_metadata()).get("authorization")
        self.calls.append(requests)
        if any({request.domain, request.txn_id} & self.held for request in requests):
            self._released.wait()
        if self.status:
            context.abort(self.status, "scripted")
        return [self._item(request) for request in requests]

    def _item(self, request):
        if status := self.item_status.get(request.txn_id):
            return pb.AcquireResponse(error=pb.Error(code=status.value[0], message="scripted"))
        return pb.AcquireResponse(allowed=True, limit_name=request.txn_id)
