"""`sluicegate run`: waits for a grant, then becomes the command."""

import argparse
import math
import os
import shutil
import signal
from time import monotonic, sleep

from sluicegate import Client, Decision
from sluicegate.requests import MAX_WAIT
from sluicegate_service.cli.acquire import DENIED, ask, cause, explain
from sluicegate_service.cli.connection import connect
from sluicegate_service.cli.terminal import say, span

# As shells and env(1) use them.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def run(args: argparse.Namespace) -> int:
    program = args.argv[0]
    if not shutil.which(program):  # checked first, so that a typo spends no quota
        exists = os.sep in program and os.path.exists(program)
        say(f"{program}: {'not executable' if exists else 'command not found'}")
        return _CANNOT_RUN if exists else _NOT_FOUND
    with connect(args) as client:
        decision = _wait_for_grant(client, args)
    if decision:
        return _become(args.argv)
    say(explain(decision))
    return DENIED


def _wait_for_grant(client: Client, args: argparse.Namespace) -> Decision:
    until = monotonic() + (math.inf if args.wait is None else args.wait)
    decision = ask(client, args, wait=0)
    while not decision and (delay := decision.retry_after) is not None:
        if delay > until - monotonic():
            break
        say(f"waiting about {span(delay)}: {cause(decision)}")
        if delay > MAX_WAIT:  # longer than the server will queue anyone
            sleep(delay - MAX_WAIT / 2)
        decision = ask(client, args, wait=max(0, min(until - monotonic(), MAX_WAIT)))
    return decision


def _become(argv: list[str]) -> int:
    """Replaces this process, so that signals, the terminal and the exit code need no relaying."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        say(f"{argv[0]}: {error.strerror}")
        return _CANNOT_RUN
