"""`sluicegate pause`: denies a counter for a time."""

import argparse

from sluicegate_service.cli.connection import connect
from sluicegate_service.cli.terminal import counter_name, span


def run(args: argparse.Namespace) -> int:
    with connect(args) as client:
        client.pause(args.domain, args.duration, key=args.key)
    print(f"paused {counter_name(args.domain, args.key)} for at least {span(args.duration)}")
    return 0
