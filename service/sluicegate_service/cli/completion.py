"""`sluicegate completion`: prints a shell's completion script."""

import argparse

import shtab

from sluicegate_service.cli.parser import build_parser


def run(args: argparse.Namespace) -> int:
    print(shtab.complete(build_parser(), shell=args.shell))
    return 0
