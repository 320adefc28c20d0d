import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, multinomial

from tallystick.stats.bounds import cases_needed, clears, lower_bound, mean

samples = st.dictionaries(st.sampled_from([0, 0.25, 1 / 3, 0.5, 0.75, 1]), st.integers(1, 500), min_size=1)


@pytest.mark.parametrize("size", [1, 2, 5, 20, 149, 1319, 10**6])
def test_passes_and_failures_get_the_clopper_pearson_bound(size):
    for passed in {1, size // 2, size - 1, size} - {0}:
        expected = beta.ppf(0.05, passed, size - passed + 1)
        assert lower_bound({1: passed, 0: size - passed}) == pytest.approx(expected, abs=5e-7)
    assert lower_bound({0: size}) == 0


@pytest.mark.parametrize("sample", [{0: 2, 0.5: 30, 1: 4}, {0.25: 1, 1: 7}, {1 / 3: 5, 2 / 3: 9, 1: 86}])
def test_other_values_get_the_quantile_of_randomly_weighted_means(sample):
    weights = np.random.default_rng(1).dirichlet([1, *sample.values()], 400_000)
    assert lower_bound(sample) == pytest.approx(np.quantile(weights @ [0, *sample], 0.05), abs=1.5e-3)


@pytest.mark.parametrize("size", [3, 10, 20])
def test_the_bound_covers_every_three_valued_distribution(size):
    outcomes = [(a, b, size - a - b) for a in range(size + 1) for b in range(size + 1 - a)]
    bounds = np.array([lower_bound(dict(zip((0, 0.5, 1), counts, strict=True))) for counts in outcomes])
    for low, middle in itertools.product(range(0, 41, 2), repeat=2):
        if low + middle <= 40:
            chances = [low / 40, middle / 40, (40 - low - middle) / 40]
            too_high = bounds > chances[1] / 2 + chances[2]
            assert multinomial.pmf(outcomes, size, chances)[too_high].sum() <= 0.05 + 1e-6


@given(samples)
def test_the_decision_agrees_with_the_bound_shown(sample):
    bound = lower_bound(sample)
    assert bound <= mean(sample)
    assert clears(sample, bound - 1e-5)
    assert not clears(sample, bound + 1e-5)


@given(samples)
def test_one_more_failure_never_raises_the_bound(sample):
    assert lower_bound({**sample, 0: sample.get(0, 0) + 1}) <= lower_bound(sample) + 1e-6


def test_cases_needed():
    assert cases_needed({1: 1}, 0.9) == math.ceil(math.log(0.05) / math.log(0.9)) == 29
    assert cases_needed({0.5: 1}, 0.49) == 149
    assert cases_needed({1: 9, 0: 1}, 0.9) is None
