import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from keras_onn.estimators.conformal import UsualScores, upper_bound


@pytest.mark.parametrize("alike", [0.0, 0.5, 0.95])
@pytest.mark.parametrize(("groups", "each", "rate"), [(99, 1, 0.05), (30, 6, 0.05), (40, 4, 0.2)])
def test_a_new_group_raises_false_alarms_at_the_promised_rate(groups, each, rate, alike):
    rng, rates = np.random.default_rng(0), []
    members = np.arange(groups).repeat(each)
    for _ in range(200):
        shared, own = rng.normal(size=groups)[members], rng.normal(size=len(members))
        normal = alike**0.5 * shared + (1 - alike) ** 0.5 * own
        usual = UsualScores(np.exp(3 * normal), members)  # No shape of distribution is assumed.
        rates.append(stats.norm.sf(np.log(usual.threshold(rate)) / 3))
    assert not usual.caveat(rate)
    assert 0.5 * rate < np.mean(rates) < rate + 2 * stats.sem(rates)


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=60), st.integers(1, 4))
def test_a_lower_rate_never_lowers_the_threshold(scores, each):
    usual = UsualScores(scores, np.arange(len(scores)) // each)
    lines = [usual.threshold(rate) for rate in (0.5, 0.2, 0.05, 0.01, 0.001)]
    assert lines == sorted(lines) and np.isfinite(lines).all()


def test_too_few_photos_or_groups_are_named():
    assert "photos to promise it: 18, where it takes 19" in UsualScores(
        range(18), range(18)
    ).caveat(0.05)
    assert not UsualScores(range(19), range(19)).caveat(0.05)
    assert "groups of normal" in UsualScores(range(90), np.arange(90) // 10).caveat(0.05)


@pytest.mark.parametrize("rate", [0, 1, 5, -0.1, float("nan")])
def test_a_rate_is_a_share(rate):
    with pytest.raises(ValueError, match="between 0 and 1"):
        UsualScores([1.0], [0]).threshold(rate)


def test_the_upper_bound_of_a_normal_sample_ignores_a_stray_value():
    values = np.append(np.random.default_rng(0).normal(3, 2, 20_000), 1e9)
    assert upper_bound(values, 0.001) == pytest.approx(3 + 2 * stats.norm.isf(0.001), abs=0.15)
