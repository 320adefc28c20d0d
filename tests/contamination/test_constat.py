"""The statistics: splines against SciPy's, ConStat against its tables, and both gaps by simulation."""

import numpy as np
import pytest
from contamination.simulated import imagined, is_flagged_on_purpose, published
from scipy.interpolate import make_smoothing_spline
from scipy.stats import beta

from tallystick.stats import constat, splines


def curves(size):
    random = np.random.default_rng(size)
    x = np.sort(random.uniform(0.1, 0.9, (6, size)))
    return x, np.sort(x**2 + random.normal(0, 0.03, x.shape))


@pytest.mark.parametrize("size", [5, 9, 21])
def test_batched_splines_are_scipys(size):
    x, y = curves(size)
    at = np.linspace(x[:, 0], x[:, -1], 9, axis=1)
    found = splines.predict(x, y, np.ones_like(x), splines.cross_validated_penalty(x, y), at)
    wanted = [make_smoothing_spline(*points)(where) for *points, where in zip(x, y, at, strict=True)]
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("at", [0.02, 0.5, 0.97])
def test_the_correction_is_scipys_refit_with_light_corners(at):
    x, y = curves(12)
    wanted = [
        make_smoothing_spline([0, *knots, 1], [0, *values, 1], [1e-8, *[1] * 12, 1e-8], penalty)(at)
        for knots, values, penalty in zip(x, y, splines.cross_validated_penalty(x, y), strict=True)
    ]
    np.testing.assert_allclose(constat.hardness_correction(x, y, np.full(6, at)), np.clip(wanted, 0, 1), atol=1e-5)


def test_knots_that_nearly_touch_or_lie_on_a_corner_do_no_harm():
    x = np.array([[0, 0.2, 0.2 + 1e-12, 0.5, 0.7, 1]])
    assert constat.hardness_correction(x, x, np.array([0.4])) == pytest.approx(0.4)


@pytest.mark.parametrize("table", ["gsm8k_rephrase", "gsm8k_synthetic"])
def test_the_published_tables_are_reproduced(reference_data, table):
    for row, public, fresh in published(reference_data, table):
        is_known = is_flagged_on_purpose(row)
        gap = constat.corrected_gap(public, fresh, rounds=400 if is_known else 100)
        assert gap.delta == pytest.approx(float(row["delta"]), abs=0.02), row["model"]
        # One model has a published p of 0.0493, which rebuilt scores put on either side of 0.05.
        assert not is_known or gap.p_value < max(0.05, float(row["p_value"]) + 0.03), row["model"]


def test_a_clean_model_is_seldom_flagged_though_the_fresh_cases_are_harder():
    random = np.random.default_rng(0)
    gaps = [constat.corrected_gap(*imagined(random, 10, 200), rounds=100, seed=n) for n in range(100)]
    assert sum(gap.p_value < 0.05 for gap in gaps) <= 8
    assert sum(gap.upper < 0 for gap in gaps) <= 8


def test_a_leak_is_found_and_the_seed_fixes_the_result():
    scores = imagined(np.random.default_rng(0), ability=0, leaked=0.4)
    first, again, other = (constat.corrected_gap(*scores, rounds=300, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert 0.1 < first.lower < 0.2 < first.upper
    assert first.p_value < 0.01


def test_the_upper_bound_takes_no_credit_from_the_curve_past_the_best_reference():
    scores = (np.arange(1000) < np.array([950, 600, 500, 400, 300, 200, 100])[:, None]).astype(float)
    gap = constat.corrected_gap(scores, scores, rounds=200)
    assert gap.delta == pytest.approx(0, abs=0.05)
    assert gap.upper > 0.35


def test_a_perfect_score_on_few_cases_is_not_taken_as_certain():
    scores = (np.arange(30) < np.array([30, 30, 30, 30, 24, 18, 12, 6, 3])[:, None]).astype(float)
    assert constat.corrected_gap(scores, scores, rounds=300).upper > 0.09


def test_references_that_all_score_alike_are_refused():
    scores = np.tile(np.arange(40) % 2, (7, 1)).astype(float)
    with pytest.raises(constat.AlikeReferencesError):
        constat.corrected_gap(scores, scores, rounds=100)


def test_the_plain_gap_joins_two_exact_bounds():
    public, fresh = (np.arange(100) < 80).astype(float), (np.arange(60) < 30).astype(float)
    gap = constat.plain_gap(public, fresh)
    assert gap.delta == pytest.approx(0.3)
    assert gap.lower == pytest.approx(beta.ppf(0.025, 80, 21) - beta.ppf(0.975, 31, 30), abs=1e-6)
    assert gap.upper == pytest.approx(beta.ppf(0.975, 81, 20) - beta.ppf(0.025, 30, 31), abs=1e-6)
    assert constat.plain_gap(public, fresh, gap.p_value).lower == pytest.approx(0, abs=0.001)
