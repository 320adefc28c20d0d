"""Grades replies. A check that cannot be evaluated gives no score, under `not` and `any_of` too."""

from tallystick.evals.checks.grader import Grade, Grader

__all__ = ["Grade", "Grader"]
