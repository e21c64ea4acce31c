"""`sluicegate acquire`: asks once, and answers with its exit code."""

import argparse

from sluicegate import Client, Decision, Reason
from sluicegate_service.cli.connection import connect
from sluicegate_service.cli.terminal import printable, span

DENIED = 1


def run(args: argparse.Namespace) -> int:
    with connect(args) as client:
        decision = ask(client, args, args.wait)
    print(printable(explain(decision)))
    return 0 if decision else DENIED


def ask(client: Client, args: argparse.Namespace, wait: float) -> Decision:
    cost = 1 if args.cost is None else args.cost
    return client.acquire(args.domain, args.txn_id, key=args.key, cost=cost, wait=wait)


def explain(decision: Decision) -> str:
    text = _grant(decision) if decision else f"denied: {cause(decision)}"
    if not decision and decision.retry_after is not None:
        text += f"; retry in {span(decision.retry_after)}"
    return f"{text} (degraded)" if decision.degraded else text


def cause(decision: Decision) -> str:
    match decision.reason:
        case Reason.PAUSED:
            return "paused"
        case Reason.STORE_DOWN:
            return "the store is down"
        case Reason.NEVER_FITS:
            return f"the cost can never fit {decision.limit_name}, whose limit is {decision.limit}"
    return _headroom(decision)


def _grant(decision: Decision) -> str:
    return f"granted: {_headroom(decision)}" if decision.limit_name else "granted"


def _headroom(decision: Decision) -> str:
    return f"{decision.limit_name} has {decision.remaining} of {decision.limit} left"
