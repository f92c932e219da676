"""Cards and answers, as a person reads them in a terminal."""

from collections.abc import Iterable
from typing import Any

from service.cli.terminal import coloured, say, say_table, text
from service.cli.tree import show_tree
from service.client.results import Card, Explanation, ModelEntry, Notice, Prediction, Rules

_METRICS = {"auc": "AUC", "ks": "KS", "accuracy": "accuracy", "rmse": "RMSE", "r2": "R²"}
_MEASURED_ON = {
    "validation": "on validation rows",
    "cross_validation": "by cross-validation",
    "out_of_bag": "out of bag",
}
_MOST_IMPORTANCES = 6


def show_models(models: Iterable[ModelEntry]) -> None:
    rows = [
        (
            model.name,
            model.latest,
            ", ".join(f"{alias} = {number}" for alias, number in model.aliases.items()),
        )
        for model in models
    ]
    if rows:
        say_table(["Model", "Latest", "Aliases"], rows, numbers=["Latest"])
    else:
        say("There are no models. `whytree train` makes one.")


def show_versions(cards: Iterable[Card]) -> None:
    rows = [
        (
            card.model,
            ", ".join(card.aliases),
            card.algorithm,
            card.n_leaves,
            _made(card),
            _metrics(card.metrics),
        )
        for card in cards
    ]
    say_table(
        ["Version", "Aliases", "Algorithm", "Leaves", "Made (UTC)", "Figures"], rows, numbers=["Leaves"]
    )


def show_card(card: Card, rules: Rules) -> None:
    aliases = f" ({', '.join(card.aliases)})" if card.aliases else ""
    size = f"{card.n_trees:,} trees" if card.n_trees > 1 else f"{card.n_leaves:,} leaves"
    say(
        text(card.model, "bold"), f"{aliases}: {card.algorithm} for {card.target}, {size}, depth {card.depth}"
    )
    if card.metrics:
        say(_metrics(card.metrics))
    if used := [f"{name} {share:.0%}" for name, share in card.importances.items() if share > 0]:
        say("Importance: ", ", ".join(used[:_MOST_IMPORTANCES]))
    if card.positive_class is not None:
        say(f"Risk is the probability of {card.positive_class}.")
    if rules.approximate:
        say(f"This summary tree only approximates the model, with fidelity (R²) {rules.fidelity:.3f}.")
    say()
    show_tree(rules.items)
    _show_warnings(card.warnings)


def show_prediction(answer: Prediction) -> None:
    facts = [f"predicts {answer.prediction}"]
    facts += [] if answer.risk is None else [f"risk {answer.risk:.1%}"]
    facts += [] if answer.grade is None else [f"grade {answer.grade}"]
    decision = [coloured(answer.decision), ": "] if answer.decision else []
    say(*decision, f"{answer.model} ", ", ".join(facts))
    _show_explanation(answer.explanation)
    _show_warnings(answer.warnings)
    if answer.decision_id:
        say("Replayed" if answer.replayed else "Recorded as", f" decision {answer.decision_id}")


def _show_explanation(explanation: Explanation) -> None:
    if explanation.rule:
        say("Approximate rule: " if explanation.approximate else "Rule: ", explanation.rule)
    if len(explanation.paths) > 1:
        say(f"That is the heaviest of {len(explanation.paths)} paths, which a missing value blends.")
    for place, reason in enumerate(explanation.reasons, 1):
        say(f"Reason {place}: {reason.text} ({reason.code})")
    if found := explanation.contributions:
        shares = (f"{name} {value:+.4g}" for name, value in found.features.items() if value)
        say(f"Contributions ({found.scale}): ", ", ".join([f"base {found.base:.4g}", *shares]))
    if counterfactual := explanation.counterfactual:
        changes = ", ".join(
            f"{change.feature} from {change.before} to {change.to}" for change in counterfactual.changes
        )
        say(f"To get {counterfactual.decision or counterfactual.prediction}: change {changes or 'nothing'}")
    elif "counterfactual" in explanation.model_fields_set:
        say("No change to the mutable inputs would be enough.")


def _show_warnings(notices: list[Notice]) -> None:
    for notice in notices:
        say(text("Warning: ", "yellow"), notice.detail)


def _metrics(metrics: dict[str, Any] | None) -> str | None:
    if metrics is None:
        return None
    known = {title: metrics[name] for name, title in _METRICS.items() if metrics.get(name) is not None}
    scores = ", ".join(
        f"{title} {value:,.{3 if abs(value) >= 0.01 else 6}f}" for title, value in known.items()
    )
    where = "on the training rows" if metrics["in_sample"] else _MEASURED_ON[metrics["measured_on"]]
    return f"{scores} {where}"


def _made(card: Card) -> str:
    return f"{card.lineage['origin']} {card.lineage['created_at'][:16].replace('T', ' ')}"
