"""Cubic smoothing splines, many at a time: each row of an array is one curve's points.

A spline minimises sum(weight * (y - f(x))**2) + penalty * integral(f''**2). It is written here as a line plus
sum(c * |x - knot|**3 / 12). The usual banded form divides by the distances between knots, and a bootstrap brings
knots arbitrarily close together.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_GOLDEN = (3 - 5**0.5) / 2
_TOLERANCE = 1e-5


def predict(x: Floats, y: Floats, weights: Floats, penalty: Floats, at: Floats) -> Floats:
    """Each row's spline at that row of `at`. Beyond its outer knots a spline goes on in a straight line."""
    curves, size = x.shape
    system = np.zeros((curves, size + 2, size + 2))
    system[:, :size] = _basis(x, x)
    system[:, size:, :size] = system[:, :size, size:].transpose(0, 2, 1)
    system[:, range(size), range(size)] = penalty[:, None] / weights
    coefficients = np.linalg.solve(system, np.pad(y, ((0, 0), (0, 2)))[..., None])
    return (_basis(at, x) @ coefficients)[..., 0]


def cross_validated_penalty(x: Floats, y: Floats) -> Floats:
    """Each row's penalty by generalised cross-validation, for points of equal weight.

    The criterion often has several minima. This is the one that Brent's search finds between 0 and the number of
    points, as in SciPy, on which ConStat's published figures rest. The lowest is often a curve through every point.
    """
    curves, size = x.shape
    basis = _basis(x, x)
    bends = np.linalg.qr(basis[..., size:], mode="complete").Q[..., 2:]
    # In these directions the fit shrinks each component on its own, so trying a penalty needs no further solving.
    ease, directions = np.linalg.eigh(bends.transpose(0, 2, 1) @ basis[..., :size] @ bends)
    ease = np.maximum(ease, 0)
    components = (y[:, None] @ bends @ directions)[:, 0]

    def criterion(penalty: Floats) -> Floats:
        left_over = penalty[:, None] / (ease + penalty[:, None])
        return np.asarray(((left_over * components) ** 2).sum(axis=1) / left_over.sum(axis=1) ** 2)

    return _minimise(criterion, np.zeros(curves), np.full(curves, float(size)))


def _basis(at: Floats, knots: Floats) -> Floats:
    distance = np.abs(at[..., None] - knots[:, None])
    return np.concatenate([distance * distance * distance / 12, np.ones((*at.shape, 1)), at[..., None]], axis=2)


def _minimise(function: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """Brent's search (1973) in every row at once: a parabola through the three best points, or a golden section."""
    start = low + _GOLDEN * (high - low)
    # Each of these is a place and the function's value there.
    best = second = third = np.stack([start, function(start)])
    step = earlier = np.zeros_like(start)
    while True:
        here, middle = best[0], (low + high) / 2
        least = 1.5e-8 * here + _TOLERANCE / 3
        is_open = np.abs(here - middle) > 2 * least - (high - low) / 2
        if not is_open.any():
            return np.asarray(here)

        near, far = best - second, best - third
        with np.errstate(divide="ignore", invalid="ignore"):
            jump = (near[0] ** 2 * far[1] - far[0] ** 2 * near[1]) / (2 * (far[0] * near[1] - near[0] * far[1]))
        room = np.minimum(here + jump - low, high - here - jump)
        is_trusted = (np.abs(earlier) > least) & (np.abs(jump) < np.abs(earlier) / 2) & (room > 0)
        jump = np.where(room < 2 * least, np.copysign(least, middle - here), jump)
        wider_side = np.where(here >= middle, low, high) - here
        step, earlier = np.where(is_trusted, jump, _GOLDEN * wider_side), np.where(is_trusted, step, wider_side)

        there = np.where(is_open, here + np.copysign(np.maximum(np.abs(step), least), step), here)
        tried = np.stack([there, function(there)])
        is_best = tried[1] <= best[1]
        is_second = is_best | (tried[1] <= second[1]) | (second[0] == here)
        is_third = (tried[1] <= third[1]) | (third[0] == here) | (third[0] == second[0])
        edge, is_low_edge = np.where(is_best, here, there), is_best == (there >= here)
        low, high = np.where(is_open & is_low_edge, edge, low), np.where(is_open & ~is_low_edge, edge, high)
        third = np.where(is_second, second, np.where(is_third, tried, third))
        second = np.where(is_best, best, np.where(is_second, tried, second))
        best = np.where(is_best, tried, best)
