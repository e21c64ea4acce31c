"""`sluicegate check`."""

import argparse
from pathlib import Path

from ..config.settings import load_settings
from ..errors import SetupError
from .terminal import CommandError


def run(args: argparse.Namespace) -> int:
    try:
        settings = load_settings(Path(args.file))
    except SetupError as error:
        raise CommandError(str(error)) from None
    print(*settings.describe(), sep="\n")
    return 0
