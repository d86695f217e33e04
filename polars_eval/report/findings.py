"""Running every check, and putting what they found in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polars_eval.report.checks import calibration, chance, facts, labels, reference, segments, time
from polars_eval.report.sentences import Check, Finding
from polars_eval.report.study import Study

CHECKS: dict[str, tuple[Callable[[Study, float], Check | None], float]] = {
    "reference": (reference.check, 0.3),
    "segments": (segments.check, 0.25),
    "time": (time.check, 0.25),
    "calibration": (calibration.check, 0.1),
    "chance": (chance.check, 0.05),
    "labels": (labels.check, 0.05),
}
"""Each check, with its share of the report's 5% of false claims. The shares add up to 1.

They are fixed, so that adding `time=`, say, changes no finding about the segments. A check gives
None where it does not apply.
"""


@dataclass(frozen=True)
class Findings:
    checks: dict[str, Check]
    problems: list[Finding]
    notes: list[Finding]
    """What is worth knowing, and no cause for alarm."""

    @classmethod
    def of(cls, study: Study) -> Findings:
        with np.errstate(all="ignore"):  # Undefined values are NaN, and get no test.
            run = CHECKS.items() if study.confidence is not None else ()
            checks = {name: own for name, (check, share) in run if (own := check(study, share))}
            found = [each for check in checks.values() for each in check.findings]
            found.sort(key=lambda each: -each.size)
            is_uneven = "labels" in checks and checks["labels"].findings
            found = [*facts.leader(study), *found, *([] if is_uneven else facts.left_out(study))]
            for fact in facts.few_flagged, facts.seldom_found, facts.most_frequent_confusion:
                found += fact(study)
        problems = [each for each in found if each.is_problem]
        return cls(checks, problems, [each for each in found if not each.is_problem])

    @property
    def has_tests(self) -> bool:
        return any(check.tested for check in self.checks.values())

    @property
    def cleared(self) -> list[str]:
        """The problems that were tested for, and not found."""
        return [
            check.problem
            for check in self.checks.values()
            if check.problem
            and check.tested
            and not any(each.is_problem for each in check.findings)
        ]

    @property
    def has_slight_differences(self) -> bool:
        """Whether a check found no problem, but did find something for the worse."""
        cleared = (check for check in self.checks.values() if check.problem in self.cleared)
        return any(each.is_worse for check in cleared for each in check.findings)

    @property
    def untested(self) -> list[str]:
        """The problems for which no test was possible."""
        return [each.problem for each in self.checks.values() if each.problem and not each.tested]
