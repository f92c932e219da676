"""Inputs that carry nearly the same information are found, and no others."""

import numpy as np
import pytest
from scipy import stats

from service.engine import train
from service.engine.data.column import Column
from service.engine.learn.correlation import similarities

N = 1_500


def groups_of(frame, **options):
    frame = frame | {"y": np.arange(len(next(iter(frame.values())))) % 3 == 0}
    model = train(frame, target="y", validation="none", params={"max_depth": 3, "ccp_alpha": 0}, **options)
    return {frozenset(group["features"]) for group in model.card()["feature_groups"]}


def resampled(random, levels, share=0.08):
    return np.where(random.random(len(levels)) < share, random.permutation(levels), levels)


def test_the_measures_are_spearmans_and_the_correlation_ratio():
    random = np.random.default_rng(0)
    x, level = random.normal(size=N).round(1), random.integers(5, size=N)
    values = np.array([x, np.exp(-4 * (x + 0.4 * random.normal(size=N))), level, level + x])
    columns = [Column(name=name, type="numeric") for name in "abcd"]
    columns[2] = Column(name="c", type="categorical", levels=list("vwxyz"))
    found, ranks = similarities(values, columns), stats.rankdata(values[3])
    assert found[0, 1] == pytest.approx(-stats.spearmanr(*values[:2]).statistic, abs=1e-5)
    within = sum(ranks[level == own].var() * np.sum(level == own) for own in range(5))
    assert found[2, 3] == found[3, 2] == pytest.approx(np.sqrt(1 - within / (N - 5) / ranks.var(ddof=1)))
    assert found[0, 2] == 0


@pytest.mark.parametrize("seed", range(3))
def test_versions_of_one_fact_make_a_group(seed):
    random = np.random.default_rng(seed)
    income, late = random.lognormal(8, 1, N), random.poisson(3, N) * (random.random(N) < 0.1)
    job = random.choice(list("abcdefgh"), N)
    frame = {
        "income": income,
        "per_income": 1 / income,
        "band": np.array(["low", "middle", "upper", "top"])[np.searchsorted([1500, 3000, 6000], income)],
        "late": late,
        "late_too": late + 0.3 * late.std() * random.normal(size=N),
        "job": job,
        "job_too": resampled(random, job),
        "apart": random.random(N),
    }
    expected = [{"income", "per_income", "band"}, {"late", "late_too"}, {"job", "job_too"}]
    assert groups_of(frame) == set(map(frozenset, expected))


@pytest.mark.parametrize("shared", [np.nan, -9999, 1e300])
@pytest.mark.parametrize("n_shared", [1, 2, 400])
def test_strangers_that_lack_the_same_rows_or_share_an_outlier_stay_apart(shared, n_shared):
    values = np.random.default_rng(0).random((4, N))
    values[:, np.arange(n_shared) * 3 + 1] = shared
    assert groups_of(dict(zip("abcd", values, strict=True))) == set()


def test_chance_makes_no_group_of_few_rows_or_rare_levels():
    random = np.random.default_rng(0)
    assert groups_of({f"x{at}": random.random(9) for at in range(60)}) == set()
    codes = {name: random.integers(3_000, size=N).astype(str) for name in "ab"}
    columns = {name: {"type": "categorical"} for name in codes}
    assert groups_of(codes | {"x": random.random(N)}, columns=columns) == set()


def test_a_category_that_fixes_two_strangers_does_not_join_them():
    random = np.random.default_rng(0)
    a, b = random.integers(4, size=(2, N))
    (group,) = groups_of({"both": np.char.add("k", (4 * a + b).astype(str)), "a": a, "b": b})
    assert not {"a", "b"} <= group


@pytest.mark.parametrize("algorithm", ["c4.5", "random_forest", "gbdt"])
def test_a_group_has_the_importance_of_its_members(algorithm):
    random = np.random.default_rng(0)
    x, other, luck = random.normal(size=(3, 600))
    frame = {"copy": x + 0.3 * random.normal(size=600), "x": x, "other": other, "y": x + other + luck / 2 > 0}
    card = train(frame, target="y", algorithm=algorithm, validation="none").card()
    shares, (group,) = card["importances"], card["feature_groups"]
    assert group["features"] == [name for name in shares if name != "other"]
    assert group["importance"] == pytest.approx(1 - shares["other"])
