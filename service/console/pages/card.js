// The model card. Warnings come first, since they decide whether the metrics can be trusted.

import { modelPage, path } from "../address.js";
import { get, getAll } from "../api.js";
import { exportButtons } from "../card/exports.js";
import { lineagePanel, updatePanel } from "../card/history.js";
import { h } from "../dom.js";
import { count, percent, plainPercent } from "../format.js";
import { t } from "../language.js";
import { meter } from "../parts/charts.js";
import { basis, inSample } from "../parts/evaluation.js";
import { badge, facts, hint, panel } from "../parts/layout.js";
import { metricTiles } from "../parts/metrics.js";
import { warnings } from "../parts/notices.js";
import { column, figure, table } from "../parts/tables.js";
import { actionBadge, DIRECTIONS, RISKIER_ENDS, TYPES, unfamiliarName } from "../terms.js";

export async function cardTab(card) {
  const [{ options }, versions] = await Promise.all([
    get(path`models/${card.model}/settings`),
    card.lineage.based_on ? getAll(path`models/${card.name}/versions`) : [],
  ]);
  const { metrics } = card;
  return [
    warnings(card.warnings),
    metrics?.in_sample && inSample(card.model),
    metrics && panel(null, metricTiles(metrics), hint(basis(metrics))),
    card.update && updatePanel(card),
    h(
      "div.beside",
      h(
        "div.stack",
        panel(t("Inputs"), inputs(card)),
        card.feature_groups.length > 0 && panel(t("Groups of inputs"), groups(card)),
        panel(t("Parameters"), h("div.parameters", parameters(card))),
      ),
      h(
        "div.stack",
        card.classes.length === 2 && panel(t("Cut-offs"), policy(card)),
        card.policy?.rules && panel(t("Policy rules"), policyRules(card.policy)),
        panel(t("Trained with"), trainedWith(card, options)),
        card.validation && panel(t("Validation"), validation(card.validation)),
        lineagePanel(card, versions),
        panel(t("Download"), exportButtons(card)),
      ),
    ),
  ];
}

function inputs({ inputs: all, importances }) {
  const weights = new Map(Object.entries(importances));
  const importance = ({ name }) => weights.get(name) ?? 0;
  const ranked = all.toSorted((a, b) => importance(b) - importance(a));
  const share = (each) =>
    h("div.measured", meter(importance(each), importance(ranked[0])), percent(importance(each)));
  return table(
    [
      column(t("Input"), ({ name, label }) => [h("strong", name), label && h("div.hint", label)]),
      column(t("Type"), ({ type, n_items, items }) => [
        TYPES[type],
        n_items > 0 &&
          h(
            "div.hint.sample",
            { title: items.join(", ") },
            t("{0} tested: {1}", count(n_items), items.join(", ")),
          ),
      ]),
      figure(t("Missing"), ({ missing_rate }) =>
        missing_rate > 0 && missing_rate < 0.001 ? `<${percent(0.001)}` : percent(missing_rate),
      ),
      column(t("Importance"), (each) =>
        each.used && !each.rules_only
          ? share(each)
          : h("span.muted", each.rules_only ? t("Rules only") : t("Not used")),
      ),
      all.some((each) => settings(each).length) &&
        column(t("Settings"), (each) => h("div.row.tight", settings(each))),
    ],
    ranked,
  );
}

const settings = ({ reason, direction, monotone, mutable, required, special, separator }) =>
  [
    reason?.code,
    reason?.low?.code,
    reason?.high?.code,
    monotone && `${t("Risk")}: ${DIRECTIONS[monotone]}`,
    reason && !monotone && RISKIER_ENDS[direction],
    mutable && `${t("Changeable")}${{ up: " ↑", down: " ↓" }[mutable] ?? ""}`,
    required && t("Required"),
    separator && `${t("Separator")}: ${JSON.stringify(separator)}`,
    special.length > 0 && `${t("Special codes")}: ${special.join(", ")}`,
  ]
    .filter(Boolean)
    .map((text) => badge(text));

function parameters({ params, tuning }) {
  const shown = (name, value) => [
    typeof value === "object" ? JSON.stringify(value) : String(value),
    " ",
    tuning && name in tuning.chosen && badge(t("tuned")),
  ];
  const given = Object.entries(params).filter(([, value]) => value != null);
  return facts(given.map(([name, value]) => [h("code", name), shown(name, value)]));
}

function policy({ model, policy: own }) {
  if (!own)
    return [
      hint(t("None yet, so answers give a risk but no decision.")),
      h("a", { href: modelPage(model, "cutoffs") }, t("Choose cut-offs")),
    ];
  const from = (risk) => risk != null && t("risk ≥ {0}", plainPercent(risk));
  return facts([
    [t("Review"), from(own.review)],
    [t("Decline"), from(own.decline)],
    ...Object.entries(own.grades).map(([grade, risk]) => [`${t("Grade")} ${grade}`, from(risk)]),
    [t("Unfamiliar records"), unfamiliarName(own.unfamiliar)],
  ]);
}

const policyRules = ({ rules }) =>
  table(
    [
      column(t("Policy rule"), ({ id, when }) => [h("strong", id), h("div", h("code", when))]),
      column(t("Decision"), ({ then }) => actionBadge(then)),
    ],
    rules,
  );

function validation({ method, training_rows, validation_rows, folds, column, from, group, copies }) {
  const methods = {
    fraction: t("A random share"),
    time: `${t("Out of time")}: ${column} ≥ ${from}`,
    dataset: t("Another dataset"),
    folds: t("Cross-validation"),
    none: t("None"),
  };
  return facts([
    [t("Method"), methods[method]],
    [t("Folds"), folds],
    [t("Training rows"), count(training_rows)],
    [t("Held-out rows"), validation_rows > 0 && count(validation_rows)],
    [t("Kept together by"), group],
    [t("Copies kept together"), copies > 0 && count(copies)],
  ]);
}

const groups = ({ feature_groups }) => [
  hint(t("Inputs in a group carry nearly the same information, and give one reason between them.")),
  table(
    [
      column(t("Inputs"), ({ features }) => features.join(", ")),
      figure(t("Importance"), ({ importance }) => percent(importance)),
    ],
    feature_groups,
  ),
];

function trainedWith({ target, positive_class }, { weight, exclude_labels, ignore, columns }) {
  const listed = (names) => names.length > 0 && names.join(", ");
  return facts([
    [t("Target"), target],
    [t("Bad outcome"), positive_class == null ? null : String(positive_class)],
    [t("Labels left out"), listed(exclude_labels)],
    [t("Weight column"), weight],
    [t("Protected"), listed(Object.keys(columns).filter((name) => columns[name].protected))],
    [t("Columns left out"), listed(ignore)],
  ]);
}
