// The model card. Warnings come first, since they decide whether the metrics can be trusted.

import { modelPage, path } from "../address.js";
import { download } from "../api.js";
import { h } from "../dom.js";
import { count, DASH, moment, percent, plainPercent } from "../format.js";
import { language, t } from "../language.js";
import { meter } from "../parts/charts.js";
import { basis, datasetLinks, inSample } from "../parts/evaluation.js";
import { action } from "../parts/forms.js";
import { badge, facts, hint, panel } from "../parts/layout.js";
import { metricTiles } from "../parts/metrics.js";
import { warnings } from "../parts/notices.js";
import { column, figure, table } from "../parts/tables.js";
import { decisionBadge, DIRECTIONS, originName, TYPES } from "../terms.js";

const EXPORTS = { json: "json", svg: "svg", text: "txt", sql: "sql", pmml: "pmml" };

export function cardTab(card) {
  const { metrics } = card;
  return [
    warnings(card.warnings),
    metrics?.in_sample && inSample(card.model),
    metrics && panel(null, metricTiles(metrics), hint(basis(metrics.measured_on, metrics.rows))),
    h(
      "div.beside",
      h(
        "div.stack",
        panel(t("Inputs"), inputs(card)),
        panel(t("Parameters"), h("div.parameters", parameters(card))),
      ),
      h(
        "div.stack",
        card.classes.length === 2 && panel(t("Cut-offs"), policy(card)),
        card.policy?.rules && panel(t("Policy rules"), policyRules(card.policy)),
        card.validation && panel(t("Validation"), validation(card.validation)),
        panel(t("Lineage"), lineage(card)),
        panel(
          t("Download"),
          h(
            "div.row.tight.exports",
            Object.entries(EXPORTS).map((kind) => exportButton(card, ...kind)),
          ),
        ),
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
      column(t("Type"), ({ type }) => TYPES[type]),
      figure(t("Missing"), ({ missing_rate }) => percent(missing_rate)),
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

const settings = ({ reason, direction, monotone, mutable, required, special }) =>
  [
    reason?.code,
    reason?.low?.code,
    reason?.high?.code,
    monotone && `${t("Risk")}: ${DIRECTIONS[monotone]}`,
    reason && !monotone && { low: t("Riskier when low"), high: t("Riskier when high") }[direction],
    mutable && `${t("Changeable")}${{ up: " ↑", down: " ↓" }[mutable] ?? ""}`,
    required && t("Required"),
    special.length > 0 && `${t("Special codes")}: ${special.join(", ")}`,
  ]
    .filter(Boolean)
    .map((text) => badge(text));

export const parameterText = (value) =>
  value == null ? DASH : typeof value === "object" ? JSON.stringify(value) : String(value);

function parameters({ params, tuning }) {
  const shown = (name, value) => [
    parameterText(value),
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
    [t("Unfamiliar records"), own.unfamiliar === "review" ? t("Never approved") : t("Scored as usual")],
  ]);
}

const policyRules = ({ rules }) =>
  table(
    [
      column(t("Policy rule"), ({ id, when }) => [h("strong", id), h("div", h("code", when))]),
      column(t("Decision"), ({ then }) => (then === "watch" ? badge(t("Watch only")) : decisionBadge(then))),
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

function lineage({ lineage: { origin, created_at, created_by, dataset, dataset_sha256, based_on } }) {
  return facts([
    [originName(origin), moment(created_at)],
    [t("By"), created_by],
    [t("Based on"), based_on && h("a", { href: modelPage(based_on) }, based_on)],
    [t("Dataset"), dataset && h("div.row.tight", datasetLinks(dataset, "a"))],
    ["SHA-256", dataset_sha256 && h("code", { title: dataset_sha256 }, `${dataset_sha256.slice(0, 16)}…`)],
  ]);
}

function exportButton({ model, name, version }, format, extension) {
  const query = { format, language: format === "svg" || format === "text" ? language : null };
  return action(extension.toUpperCase(), () =>
    download(path`models/${model}/export`, query, `${name}-${version}.${extension}`),
  );
}
