"""The long fault run, then the flood. Exits 1, and keeps the logs, if a promise was broken."""

import argparse
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.harness.etcd import Etcd
from tests.harness.replicas import Fleet

from . import flood
from .run import run

SHOWN = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=float, default=180, help="of faults (default: 180)")
    parser.add_argument("--quotas", type=int, default=10, help="to write in the flood; 0 skips it")
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="sluicegate-faults-"))
    print(f"seed {args.seed}, logs in {folder}", flush=True)
    violations = _run_faults(folder / "faults", args.seed, args.seconds)
    if args.quotas:
        violations += _run_flood(folder / "flood", args.quotas)
    print(f"violations: {len(violations)}", *violations[:SHOWN], sep="\n  ")
    if not violations:
        shutil.rmtree(folder)
    return 1 if violations else 0


def _run_faults(folder, seed, seconds):
    result = run(folder, seed, seconds)
    attempts = result.history.attempts()
    answers = [attempt.answer for attempt in attempts if attempt.answer is not None]
    _show("faults survived", result.faults)
    _show("decisions checked", Counter(map(_kind, answers)))
    _show("calls with no decision", Counter(it.error for it in attempts if it.error))
    return result.violations


def _run_flood(folder, quotas):
    etcd = Etcd(folder / "etcd", flags=flood.ETCD_FLAGS)
    fleet = Fleet(folder / "fleet", flood.CONFIG, etcd)
    try:
        etcd.start()
        result = flood.flood(fleet.start(), quotas, patience=30 * quotas)
    finally:
        fleet.stop()
        etcd.close()
    print(
        f"flood: {result.written / flood.MIB:.0f} MiB written in {result.seconds:.0f} s, "
        f"{result.compactions} compactions, etcd's file {result.largest_file / flood.MIB:.0f} MiB, "
        f"the replica {max(result.memory) / flood.MIB:.0f} MiB at most "
        f"and {result.memory_growth() / flood.MIB:+.1f} MiB since warm"
    )
    return result.violations() + fleet.crashes()


def _kind(answer):
    return "replayed" if answer.replayed else "granted" if answer.allowed else "denied"


def _show(title, counts):
    parts = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    print(f"{title}: {counts.total():,} ({parts})", flush=True)


if __name__ == "__main__":
    sys.exit(main())
