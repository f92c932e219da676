import numpy as np
import polars as pl
import pytest

from service.engine.explain.schemas import ExplainOptions
from service.engine.options import parse
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.errors import Invalid
from tests.engine.random_rules import with_policy
from tests.engine.report.loans import POLICY, fit, forest, loans, scorecard, tree
from tests.engine.report.test_evaluate import RULES

PAYOFFS = {"good": 0.2, "bad": -0.6}
NEW = loans(1, 800).with_columns(pl.when(pl.col("id") % 9 > 0).then("debt"))  # A null raises a warning.


def profit(model, frame=NEW, against=None, **options):
    return evaluate(model, frame, parse(EvaluateOptions, {"profit": PAYOFFS} | options), against).profit


def earned(model, frame=NEW, amounts=1):
    answers = model.answer(frame.to_dicts(), ExplainOptions(explain=False))
    approved = np.array([answer["decision"] == "approve" for answer in answers])
    return (frame["status"].replace_strict(PAYOFFS).to_numpy() * amounts)[approved].sum()


@pytest.mark.parametrize("policy", [{}, {"rules": RULES}, {"unfamiliar": "score"}])
def test_each_profit_is_what_the_answers_at_that_cutoff_earn(policy):
    model, amounts = with_policy(tree(), POLICY | policy), NEW["amount"].to_numpy()
    found = profit(model, against=tree(), amount="amount")
    for entry in found.cutoffs:
        changed = with_policy(tree(), policy | {"decline": entry.cutoff or 1})
        assert entry.profit == pytest.approx(earned(changed, amounts=amounts))
    assert (found.best, found.best_cutoff) == max((entry.profit, entry.cutoff) for entry in found.cutoffs)
    assert (found.current, found.against) == pytest.approx(
        [earned(own, amounts=amounts) for own in (model, tree())]
    )


@pytest.mark.parametrize("model", [forest, scorecard])
def test_the_best_of_many_cutoffs_is_listed_and_can_be_put_in_a_policy(model):
    found = profit(model())
    assert found.best_cutoff in [entry.cutoff for entry in found.cutoffs] and len(found.cutoffs) <= 202
    assert found.best == pytest.approx(earned(with_policy(model(), {"decline": found.best_cutoff})))
    assert found.best_cutoff == pytest.approx(found.break_even, abs=0.1)


def test_the_held_out_profit_is_not_flattered_by_the_choice():
    """Outcomes that are unrelated to the risk, at the break-even rate, earn nothing at any cut-off."""
    rng = np.random.default_rng(0)
    tables = (
        NEW.with_columns(status=rng.choice(["bad", "good"], len(NEW), p=[0.25, 0.75])) for _ in range(60)
    )
    best, held_out = np.array(
        [(own.best, own.held_out) for own in (profit(forest(), frame) for frame in tables)]
    ).T
    assert best.mean() > 5 and abs(held_out.mean()) < 2.5 * held_out.std() / 60**0.5 < best.mean() / 2


def test_training_rows_give_no_held_out_profit():
    assert profit(tree(), loans(), subset="train").held_out is None
    assert profit(fit(validation={"folds": 2}), loans()).held_out > 0


def test_the_best_cutoff_approves_nobody_for_having_no_label():
    risk = pl.Series(tree().predict_proba(NEW)[:, 0])
    found = profit(
        tree(), NEW.with_columns(pl.when(risk < 0.15).then(pl.col("status", "amount"))), amount="amount"
    )
    assert found.best_cutoff == risk.filter(risk >= 0.15).min()
    assert found.cutoffs[-1].profit == found.best and found.cutoffs[-1].unlabelled_share > 0.5


@pytest.mark.parametrize(
    ("model", "frame", "options", "message"),
    [
        (tree, NEW, {"profit": {"good": 0.1, "bad": 0.6}}, r"`profit.bad`.*less than 0"),
        (lambda: tree("loss"), NEW, {}, "two classes"),
        (lambda: fit(positive_class=None, policy=None), NEW, {}, "only guessed"),
        (tree, NEW.drop("status"), {"against": "same"}, "no column `status`"),
    ],
)
def test_what_gives_no_true_profit_is_refused(model, frame, options, message):
    with pytest.raises(Invalid, match=message):
        profit(model(), frame, **options | {"against": model() if "against" in options else None})


def test_a_policy_is_tried_as_it_would_be_saved():
    model, change = with_policy(tree(), POLICY | {"rules": RULES}), {"review": None, "decline": 0.25}
    asked = parse(EvaluateOptions, {"profit": PAYOFFS, "policy": change})
    tried = evaluate(model, NEW, parse(EvaluateOptions, asked.model_dump(mode="json")))  # as a job stores it
    saved = evaluate(model.revised(change), NEW, parse(EvaluateOptions, {"profit": PAYOFFS}))
    assert tried.rules and dict(tried, cutoffs=None) == dict(saved, cutoffs=None)
    for point in tried.cutoffs[::3]:
        own = evaluate(model.revised(change | {"decline": point.cutoff or 1}), NEW, EvaluateOptions())
        assert point.approval_rate == pytest.approx(own.decisions["approve"].share)
