// Every leaf of a tree in a table, at first with the worst on top.

import { h } from "../dom.js";
import { count, percent, times } from "../format.js";
import { t } from "../language.js";
import { button } from "../parts/forms.js";
import { panel } from "../parts/layout.js";
import { column, figure, sortable } from "../parts/tables.js";
import { decisionBadge } from "../terms.js";
import { measureOf } from "./drawing.js";

/** `onChoose` gets a leaf's number. */
export function leavesPanel(rules, onChoose) {
  const [leaves, measure] = [rules.items.filter((rule) => rule.is_leaf), measureOf(rules)];
  if (leaves.length < 2) return null;
  const [{ risk, validation, decision }] = leaves;
  const sorted = (title, key, format) => figure(title, (rule) => format(key(rule)), key);
  const chooser = ({ node }) =>
    button(`#${node}`, () => onChoose(node), { class: "link unbroken", "aria-label": t("Node {0}", node) });
  const trained = sorted(measure.name, (rule) => measure.of(rule, rule), measure.format);
  const estimated = risk != null && sorted(t("Model's risk"), (rule) => rule.risk, percent);
  const columns = [
    column(t("Node"), chooser, (rule) => rule.node),
    column(t("Rule"), (rule) => h("code.wide", rule.rule)),
    sorted(t("Rows"), (rule) => rule.samples, count),
    sorted(t("Share"), (rule) => rule.hit_rate, percent),
    estimated,
    trained,
    validation &&
      sorted(
        `${measure.name} · ${t("Validation")}`,
        (rule) => measure.of(rule.validation, rule),
        measure.format,
      ),
    risk != null && sorted(t("Lift"), (rule) => rule.lift, times),
    decision
      ? column(t("Decision"), (rule) => decisionBadge(rule.decision))
      : rules.classes.length > 0 && column(t("Prediction"), (rule) => String(rule.prediction)),
  ];
  return panel(t("Leaves"), sortable(columns, leaves, estimated || trained));
}
