"""Compares a run with the JSON of an earlier one."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glat_fast.bench.contest import Contest
from glat_fast.bench.machine import Machine
from glat_fast.bench.report import FORMAT_VERSION
from glat_fast.errors import UserError
from glat_fast.store.folder import check_version

log = logging.getLogger(__name__)

LEAST_NOISE = 0.1  # two runs differ by this much, however steady each is


class Earlier:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            fields = json.loads(path.read_bytes())
            check_version(fields, FORMAT_VERSION)
            self._machine = dict(fields["machine"])
            self._times = {
                _key(one["op"], one["sizes"], one.get("targets"), entry["name"]): (
                    float(entry["seconds"]),
                    float(entry["spread"]),
                )
                for one in fields["results"]
                for entry in one["entries"]
                if entry["seconds"]
            }
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"cannot read {path} as the JSON of bench: {error}") from None

    def check(self, machine: Machine) -> None:
        for name in ("cpu", "gpu", "isa", "threads", "precision"):
            if (old := self._machine.get(name)) != (new := getattr(machine, name)):
                log.warning("the %s of %s was %s, and is now %s", name, self._path, old, new)

    def slowdowns(self, contests: list[Contest], guests: list[str]) -> Iterator[str]:
        """Of our kernels and the contenders. The noise is the two runs' spreads together."""
        compared = 0
        for one, entry in ((each, x) for each in contests for x in each.entries):
            old = self._times.get(_key(one.op, one.sizes, one.targets, entry.name))
            watched = entry.name in guests or (entry.ours and entry.name != "reference")
            if old and watched and entry.seconds:
                ratio, noise = (
                    entry.seconds / old[0],
                    max(LEAST_NOISE, old[1] + (entry.spread or 0)),
                )
                text = f"{entry.name} on {one.op} at {one.sizes} takes {ratio:.2f} times as long"
                compared += 1
                if ratio > 1 + noise:
                    yield f"{text}, beyond the noise of {noise:.0%}"
                else:
                    log.info("%s", text)
        if not compared:
            yield f"{self._path} has no result for these ops and shapes"


def _key(op: str, sizes: list[int], *rest: Any) -> tuple[Any, ...]:
    return op, *sizes, *rest
