"""`sluicegate reset`: clears a counter."""

import argparse

from sluicegate_service.cli.connection import connect
from sluicegate_service.cli.terminal import counter_name


def run(args: argparse.Namespace) -> int:
    with connect(args) as client:
        client.reset(args.domain, key=args.key)
    print(f"reset {counter_name(args.domain, args.key)}")
    return 0
