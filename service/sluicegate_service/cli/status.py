"""`sluicegate status`: shows usage, once or every second."""

import argparse
import shutil
import sys
import time
from typing import NoReturn, TypeVar

from sluicegate import Client, InvalidRequest, Outage, PermissionDenied
from sluicegate_service.cli.connection import connect, describe
from sluicegate_service.cli.report import Report, as_json, as_lines
from sluicegate_service.cli.terminal import CommandError, say

T = TypeVar("T")

_REFRESH = 1.0
_CLEAR_SCREEN = "\x1b[H\x1b[J"


def run(args: argparse.Namespace) -> int:
    if args.key and not args.domain:
        raise CommandError("--key needs a DOMAIN")
    with connect(args) as client:
        if args.watch:
            _watch(client, args)
        print(_render(_gather(client, args), args))
    return 0


def _watch(client: Client, args: argparse.Namespace) -> NoReturn:
    while True:
        try:
            text = _render(_gather(client, args), args)
            print(text if args.json else _frame(text), flush=True)
        except Outage as error:
            say(describe(error))  # and go on: an outage is when people watch
        time.sleep(_REFRESH)


def _frame(text: str) -> str:
    if not sys.stdout.isatty():
        return text + "\n"
    return _CLEAR_SCREEN + "\n".join(text.split("\n")[: shutil.get_terminal_size().lines - 1])


def _render(report: Report, args: argparse.Namespace) -> str:
    return as_json(report) if args.json else "\n".join(as_lines(report))


def _gather(client: Client, args: argparse.Namespace) -> Report:
    if not args.domain:
        return _list_counters(client, args)
    try:
        report = Report([client.inspect(args.domain, key=args.key)])
    except InvalidRequest:
        if args.key:
            raise
        return _list_keys(client, args)
    if not args.key:  # a per_key domain keeps no ledger
        _add_ledger(report, client, args)
    return report


def _list_keys(client: Client, args: argparse.Namespace) -> Report:
    try:
        return _list_counters(client, args)
    except PermissionDenied as error:
        raise CommandError("give --key: listing a domain's keys needs an admin token") from error


def _list_counters(client: Client, args: argparse.Namespace) -> Report:
    counters, truncated = _cut(client.list_counters(args.domain, most=_most(args)), args)
    return Report(counters, truncated=truncated)


def _add_ledger(report: Report, client: Client, args: argparse.Namespace) -> None:
    try:
        entries = client.list_ledger(args.domain, most=_most(args))
    except PermissionDenied:
        report.notes.append("the ledger is not shown: it needs an admin token")
    else:
        report.ledger, report.truncated = _cut(entries, args)


def _most(args: argparse.Namespace) -> int | None:
    """One more than will be shown, to learn whether there is more."""
    return args.max + 1 if args.max else None


def _cut(found: list[T], args: argparse.Namespace) -> tuple[list[T], bool]:
    shown = found[: args.max or None]
    return shown, len(shown) < len(found)
