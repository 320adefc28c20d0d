"""What a calibration lets a judge show. To have been measured is not to have been found good."""

from __future__ import annotations

from typing import Literal

from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.suite.gate import Judging

Trust = Literal["unmeasured", "often_wrong", "no_bad_replies", "lenient", "few_labels", "biased", "sound"]

MAX_FALSE_PASS = Judging().max_false_pass
"""The gate's own default."""


def trust_in(figures: Calibration | None) -> Trust:
    if figures is None:
        return "unmeasured"
    errors = (figures.false_pass_rate or 0, figures.false_fail_rate or 0)
    if max(errors) >= 0.5 or (figures.agreement is not None and figures.agreement <= 0.5):
        return "often_wrong"
    if figures.false_pass_rate is None:
        return "no_bad_replies"
    if figures.false_pass_rate > MAX_FALSE_PASS:
        return "lenient"
    if figures.false_pass_bound > MAX_FALSE_PASS:
        return "few_labels"
    return "biased" if figures.flags else "sound"
