// How recorded decisions turned out, by the period in which they were made and by version.

import { h } from "../dom.js";
import { amount, count, literal, percent, score } from "../format.js";
import { t } from "../language.js";
import { legend, namedAxis, plot, shareAxis } from "./charts.js";
import { fairnessPanels } from "./fairness.js";
import { funnel } from "./funnel.js";
import { empty, panel, tiles } from "./layout.js";
import { metricsIn } from "./metrics.js";
import { warnings } from "./notices.js";
import { column, figure, table } from "./tables.js";

export function vintages(found) {
  const { groups, versions, rules, metrics } = found;
  if (!found.rows)
    return empty(
      t("No decision was recorded in this time. One is recorded when its caller sends a reference."),
    );
  const figures = figuresOf(found);
  return [
    panel(
      found.model,
      tiles(figures.map(({ title, cell }) => [title, cell(found)])),
      warnings(found.warnings),
    ),
    metrics.bad_rate != null && h("div.halves", badRates(groups), ranking(groups)),
    panel(t("Vintages"), cohorts(t("Decided in"), figures, groups)),
    versions.length > 1 && panel(t("Versions"), cohorts(t("Version"), figures, versions)),
    rules?.length > 0 && panel(t("What the rules catch"), funnel(rules)),
    fairnessPanels(found.fairness),
  ];
}

const cohorts = (title, figures, items) =>
  table([column(title, ({ value }) => h("span.unbroken", literal(value))), ...figures], items);

const figuresOf = ({ metrics, approval_rate }) =>
  [
    figure(t("Decisions"), ({ rows }) => count(rows)),
    approval_rate != null && figure(t("Approval rate"), (own) => percent(own.approval_rate)),
    figure(t("With an outcome"), (own) => count(own.metrics.rows)),
    "bad_rate" in metrics && figure(t("Bad rate"), (own) => percent(own.metrics.bad_rate)),
    "mean_risk" in metrics && figure(t("Model's risk"), (own) => percent(own.metrics.mean_risk)),
    ...metricsIn(metrics)
      .slice(0, 2)
      .map(({ key, name, format }) => figure(name, (own) => format(own.metrics[key]))),
  ].filter(Boolean);

function badRates(groups) {
  const most = Math.max(...groups.flatMap(({ metrics }) => [metrics.bad_rate ?? 0, metrics.mean_risk ?? 0]));
  const series = { bad_rate: t("Bad rate"), mean_risk: t("Model's risk") };
  return overTime(t("Bad rate by vintage"), groups, shareAxis(t("Bad rate"), most), series, percent);
}

const ranking = (groups) =>
  overTime(
    t("Ranking by vintage"),
    groups,
    { title: "AUC, KS", most: 1, format: amount },
    { auc: "AUC", ks: "KS" },
    score,
  );

/** `series` gives the names of two metrics. A vintage with no outcome yet has no point. */
function overTime(label, groups, y, series, format) {
  const kinds = ["first", "second"];
  const x = namedAxis(
    t("Decided in"),
    groups.map(({ value }) => literal(value)),
  );
  const points = (key) =>
    groups.map(({ metrics }, at) => [at + 0.5, metrics[key]]).filter(([, value]) => value != null);
  return panel(
    label,
    plot({ label, x, y, height: 260 }, ({ line, dot }) =>
      Object.keys(series).map((key, at) => [
        line(kinds[at], points(key)),
        points(key).map((point) => dot(...point, format(point[1]), kinds[at])),
      ]),
    ),
    legend(...Object.values(series).map((name, at) => [kinds[at], name])),
  );
}
