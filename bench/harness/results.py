"""The timings of a run, which can be saved and joined with those of other runs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Results:
    machine: str
    scale: float = 1.0
    # workload -> contender -> idiom -> the lowest of the rounds' medians, in seconds
    times: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # contenders that are not installed
    failed: list[str] = field(default_factory=list)  # "workload-contender-idiom", or a contender

    def record(self, workload, contender, idiom, seconds):
        idioms = self.times.setdefault(workload, {}).setdefault(contender, {})
        idioms[idiom] = min(seconds, idioms.get(idiom, seconds))

    def best(self, workload, contender):
        """The time of the contender's fastest idiom, or None if it has none."""
        return min(self.times.get(workload, {}).get(contender, {}).values(), default=None)

    def updated(self, later):
        """These results, with each workload and contender that `later` ran taken from there."""
        if (later.machine, later.scale) != (self.machine, self.scale):
            raise ValueError(
                f"cannot join results from {self.machine!r} at scale {self.scale} "
                f"with results from {later.machine!r} at scale {later.scale}"
            )
        times = {
            name: self.times.get(name, {}) | later.times.get(name, {})
            for name in self.times | later.times
        }
        versions = self.versions | later.versions
        missing = [name for name in self.missing + later.missing if name not in versions]
        failed = [case for case in self.failed if not later._timed(case)] + later.failed
        return Results(
            self.machine, self.scale, times, versions, sorted(set(missing)), sorted(set(failed))
        )

    def _timed(self, case):
        if "-" not in case:
            return case in self.versions
        name, contender, idiom = case.split("-")
        return idiom in self.times.get(name, {}).get(contender, {})

    def save(self, path):
        Path(path).write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path):
        return cls(**json.loads(Path(path).read_text("utf-8")))
