"""Writes for a person at a terminal."""

import math
import sys


class CommandError(Exception):
    """Ends the command with this one-line message and exit code 2."""


def printable(text: str) -> str:
    """Spells out control and format characters, so that a caller's name cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str) -> None:
    print(f"sluicegate: {printable(message)}", file=sys.stderr, flush=True)


def span(seconds: float) -> str:
    """A time such as `250ms`, `42s` or `1h5m`, rounded up so that waiting that long is enough."""
    if seconds < 1:
        return f"{math.ceil(round(seconds * 1000, 3))}ms"
    left, parts = math.ceil(seconds), []
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts)


def counter_name(domain: str, key: str) -> str:
    return printable(f"{domain} [{key}]" if key else domain)
