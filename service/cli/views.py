"""Cards and answers, as a person reads them in a terminal."""

from collections.abc import Iterable
from typing import Any

import typer

from service.cli.terminal import coloured, input_name, say, say_table, text
from service.cli.tree import show_tree
from service.client import Client
from service.client.results import Card, Explanation, ModelEntry, Notice, Prediction, Trained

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


def show_version(client: Client, card: Card, depth: int) -> None:
    show_summary(card)
    if card.algorithm == "scorecard":
        say()
        for line in client.export(card.model, "text").decode().splitlines():
            say(line)
    else:
        rules = client.rules(card.model, max_depth=depth)
        if rules.approximate:
            say(f"This summary tree only approximates the model, with fidelity (R²) {rules.fidelity:.3f}.")
        say()
        show_tree(rules.items)
    if policy_rules := (card.policy or {}).get("rules"):
        say()
        say_table(
            ["Policy rule", "When", "Then"],
            [(rule["id"], rule["when"], rule["then"]) for rule in policy_rules],
        )
    show_warnings(card.warnings)


def end_release(made: Trained) -> None:
    """Say why a new version is not live, and fail if the release check refused it."""
    if made.note:
        say(made.note, stderr=True)
    if made.differences:
        raise typer.Exit(1)


def show_summary(card: Card) -> None:
    aliases = f" ({', '.join(card.aliases)})" if card.aliases else ""
    size = f"{card.n_trees:,} trees" if card.n_trees > 1 else f"{card.n_leaves:,} leaves"
    shape = "" if card.algorithm == "scorecard" else f", {size}, depth {card.depth}"
    say(text(card.model, "bold"), f"{aliases}: {card.algorithm} for {card.target}{shape}")
    if card.metrics:
        say(_metrics(card.metrics))
    if used := [f"{name} {share:.0%}" for name, share in card.importances.items() if share > 0]:
        say("Importance: ", ", ".join(used[:_MOST_IMPORTANCES]))
    if card.positive_class is not None:
        say(f"Risk is the probability of {card.positive_class}.")


def show_prediction(answer: Prediction) -> None:
    facts = [f"predicts {answer.prediction}"]
    facts += [] if answer.risk is None else [f"risk {answer.risk:.1%}"]
    facts += [] if answer.score is None else [f"score {answer.score}"]
    facts += [] if answer.grade is None else [f"grade {answer.grade}"]
    decision = [coloured(answer.decision), ": "] if answer.decision else []
    say(*decision, f"{answer.model} ", ", ".join(facts))
    if answer.rules:
        say(f"Decided by a {answer.decided_by}. Policy rules that matched: {', '.join(answer.rules)}")
    _show_explanation(answer.explanation)
    show_warnings(answer.warnings)
    if answer.decision_id:
        say("Replayed" if answer.replayed else "Recorded as", f" decision {answer.decision_id}")


def _show_explanation(explanation: Explanation) -> None:
    if explanation.rule:
        say("Approximate rule: " if explanation.approximate else "Rule: ", explanation.rule)
    if len(explanation.paths) > 1:
        say(f"That is the heaviest of {len(explanation.paths)} paths, which a missing value blends.")
    if explanation.points:
        lines = [
            (input_name(line.feature, line.item), line.value, line.bin, line.points, line.max_points)
            for line in explanation.points
        ]
        base = ("(base)", None, None, explanation.base_points, None)
        say_table(["Input", "Value", "Bin", "Points", "Best"], [base, *lines], numbers=["Points", "Best"])
    for place, reason in enumerate(explanation.reasons, 1):
        item = "" if reason.item is None else f": {input_name(reason.feature, reason.item)}"
        say(f"Reason {place}: {reason.text} ({reason.code}{item})")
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


def show_warnings(notices: list[Notice]) -> None:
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
    sample = f", by a sample of {metrics['sample_rows']:,}" if "sample_rows" in metrics else ""
    return f"{scores} {where}{sample}"


def _made(card: Card) -> str:
    return f"{card.lineage['origin']} {card.lineage['created_at'][:16].replace('T', ' ')}"
