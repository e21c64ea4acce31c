"""Checks Acquire requests and makes their jobs."""

from collections.abc import Sequence

from ..errors import InvalidRequest, ServiceError
from ..rules.limit import MAX_COUNT
from ..stores.store import MAX_WEIGHT
from . import requests as bounds
from .acquiring import (
    AcquireJob,
    Charges,
    RunJob,
    ledger_weight,
)
from .counters import Counters
from .job import Call, Job
from .requests import Batch, Request, Run, check_number, check_text
from .waiter import Waiter
from .waiting import WaitingRoom


class Intake:
    def __init__(self, counters: Counters, room: WaitingRoom) -> None:
        self._counters = counters
        self._room = room

    def batch(self, call: Call, requests: Batch) -> list[Job | ServiceError]:
        """In order, with an error in place of each bad request."""
        items: list[Job | ServiceError] = []
        for request in requests:
            if isinstance(request, Request):
                items.append(self._batch_job(call, request))
            else:
                items += self._run_jobs(call, request) if isinstance(request, Run) else [request]
        return items

    def job(self, call: Call, request: Request) -> AcquireJob:
        charges = [(self._counters.resolve(request.domain, request.key), request.cost)]
        check_number("cost", request.cost)
        check_text("txn_id", request.txn_id)
        if request.also:
            charges += self._further_charges(request)
        if request.request_id:
            check_text("request_id", request.request_id)
        job: AcquireJob
        if request.max_wait_ms:
            check_number("max_wait_ms", request.max_wait_ms, bounds.MAX_WAIT_MS)
            job = Waiter(call, self._room, charges, request.txn_id, request.max_wait_ms)
        else:
            job = AcquireJob(call, self._room, charges, request.txn_id)
        if request.request_id:
            job.remember_as(request.request_id, self._counters.policy.request_ttl)
        return job

    def _further_charges(self, request: Request) -> Charges:
        if len(request.also) > bounds.MAX_ALSO:
            raise InvalidRequest(f"also holds more than {bounds.MAX_ALSO} charges")
        charges = []
        for index, it in enumerate(request.also):
            charges.append((self._counters.resolve(it.domain, it.key, f"also[{index}]."), it.cost))
            check_number(f"also[{index}].cost", it.cost)
        return charges

    def _batch_job(self, call: Call, request: Request) -> Job | ServiceError:
        if request.max_wait_ms:
            return InvalidRequest("max_wait_ms is not allowed in a batch")
        try:
            return self.job(call, request)
        except ServiceError as error:
            return error

    def _run_jobs(self, call: Call, run: Run) -> Sequence[Job | ServiceError]:
        costs, txn_ids = run.costs, run.txn_ids
        longest = max(map(len, txn_ids))
        if min(costs) < 1 or max(costs) > MAX_COUNT or longest > bounds.SURELY_SHORT:
            return [self._batch_job(call, request) for request in run.requests()]
        try:
            counter = self._counters.resolve(run.domain, run.key)
        except ServiceError as error:
            return [error] * len(costs)
        weight = ledger_weight(counter, longest)
        step = MAX_WEIGHT // 2 // weight if weight else len(costs)
        jobs = [
            RunJob(call, self._room, counter, costs[i : i + step], txn_ids[i : i + step])
            for i in range(0, len(costs), step)
        ]
        for job in jobs:
            job.weight = weight * job.size
        return jobs
