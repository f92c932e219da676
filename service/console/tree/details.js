// Everything about one node.

import { h } from "../dom.js";
import { amount, count, finePercent, inputName, percent, times } from "../format.js";
import { t } from "../language.js";
import { facts, hint } from "../parts/layout.js";
import { notice } from "../parts/notices.js";
import { column, figure, table } from "../parts/tables.js";
import { decisionBadge, flagName } from "../terms.js";

export function details(rule, classes) {
  return [
    h(
      "div.row.apart",
      h("h2", t("Node {0}", rule.node)),
      rule.is_leaf && rule.decision && decisionBadge(rule.decision),
    ),
    h("code.rule", rule.parent == null ? t("All rows") : rule.rule),
    !rule.exact && hint(t("Some rows with unknown values come here too.")),
    table(
      [
        column("", ([name]) => name),
        figure(t("Training"), ([, of]) => of(rule)),
        rule.validation && figure(t("Validation"), ([, of]) => of(rule.validation)),
      ],
      observations(classes),
    ),
    rule.flags.map((flag) => notice(flag === "few_validation_rows" ? "info" : "warn", flagName(flag))),
    facts([
      [t("Model's risk"), rule.risk != null && finePercent(rule.risk)],
      !rule.decision && [t("Prediction"), classes.length ? String(rule.prediction) : amount(rule.prediction)],
      [t("Splits on"), rule.feature && inputName(rule)],
    ]),
  ];
}

function observations(classes) {
  const volume = [
    [t("Rows"), (rows) => count(rows.samples)],
    [t("Share of all"), (rows) => percent(rows.hit_rate)],
  ];
  if (!classes.length) return [...volume, [t("Mean"), (rows) => amount(rows.mean)]];
  if (classes.length === 2) {
    return [
      ...volume,
      [t("Bad rate"), (rows) => percent(rows.bad_rate)],
      [t("Lift"), (rows) => times(rows.lift)],
    ];
  }
  return [
    ...volume,
    ...classes.map((label, at) => [String(label), (rows) => percent(rows.class_shares?.[at])]),
  ];
}
