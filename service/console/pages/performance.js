// How well a version does on a dataset with known outcomes.

import { h } from "../dom.js";
import { amount, count, percent, score, times } from "../format.js";
import { t } from "../language.js";
import { bars, legend, plot, shareAxis } from "../parts/charts.js";
import { evaluated } from "../parts/evaluation.js";
import { hint, panel } from "../parts/layout.js";
import { metricTiles } from "../parts/metrics.js";
import { column, figure, table } from "../parts/tables.js";

const MOST_BARS = 15;
const DIAGONAL = [
  [0, 0],
  [1, 1],
];

export async function performanceTab(card, { dataset }) {
  return [
    await evaluated(card, { dataset }, (evaluation) => results(evaluation, card.classes)),
    importance(card),
  ];
}

function results({ metrics, bands, cutoffs }, classes) {
  const hasCurves = metrics.auc != null; // The curves need rows of both outcomes.
  return [
    panel(null, metricTiles(metrics)),
    hasCurves &&
      h("div.halves", roc(cutoffs, metrics), ks(cutoffs, metrics), lift(bands), calibration(bands)),
    bands && panel(t("Risk bands"), bandTable(bands)),
    classes.length > 2 && [
      panel(t("Classes"), classTable(metrics)),
      panel(t("Confusion matrix"), confusion(metrics, classes)),
    ],
  ];
}

function roc(cutoffs, { auc }) {
  const axes = {
    label: `ROC, AUC ${score(auc)}`,
    x: shareAxis(t("Good cases declined")),
    y: shareAxis(t("Bad cases declined")),
  };
  const points = cutoffs.map((at) => [at.good_declined, at.bad_declined]);
  return panel(
    t("ROC curve"),
    plot(axes, ({ line, text }) => [
      line("guide", DIAGONAL),
      line("first", points),
      text(0.75, 0.1, `AUC ${score(auc)}`),
    ]),
    legend(["first", t("Model")], ["guide", t("Chance")]),
  );
}

function ks(cutoffs, metrics) {
  const label = `KS ${score(metrics.ks)}`;
  const axes = {
    label,
    x: shareAxis(t("Share of rows, riskiest first")),
    y: shareAxis(t("Cumulative share")),
  };
  // A cut-off's `approval_rate` would also count the policy's rules, and the rows with no outcome.
  const share = (at) => metrics.bad_rate * at.bad_declined + (1 - metrics.bad_rate) * at.good_declined;
  const curve = (key) => cutoffs.map((at) => [share(at), at[key]]);
  const gap = (at) => Math.abs(at.bad_declined - at.good_declined);
  const widest = cutoffs.reduce((best, at) => (gap(at) > gap(best) ? at : best));
  const [x, low, high] = [share(widest), widest.good_declined, widest.bad_declined];
  return panel(
    t("KS curve"),
    plot(axes, ({ line, text }) => [
      line("guide", [
        [x, low],
        [x, high],
      ]),
      line("first", curve("bad_declined")),
      line("second", curve("good_declined")),
      text(x, (low + high) / 2, label),
    ]),
    legend(["first", t("Bad cases")], ["second", t("Good cases")]),
  );
}

function lift(bands) {
  const y = {
    title: t("Lift"),
    most: Math.max(...bands.map((band) => band.lift)),
    format: (value) => `${amount(value)}×`,
  };
  let end = 0;
  return panel(
    t("Lift"),
    plot({ label: t("Lift"), x: shareAxis(t("Share of rows, riskiest first")), y }, ({ line, bar }) => [
      bands.map((band) => bar(end, (end += band.share), band.lift, times(band.lift))),
      line("guide", [
        [0, 1],
        [1, 1],
      ]),
    ]),
    legend(["guide", t("Average bad rate")]),
  );
}

function calibration(bands) {
  const points = bands.map((band) => [band.mean_risk, band.bad_rate]);
  const most = Math.max(...points.flat());
  const axes = {
    label: t("Calibration"),
    x: shareAxis(t("Model's risk"), most),
    y: shareAxis(t("Bad rate"), most),
  };
  return panel(
    t("Calibration"),
    plot(axes, ({ line, dot }) => [
      line("guide", [
        [0, 0],
        [most, most],
      ]),
      line("first", points),
      points.map(([risk, rate]) => dot(risk, rate, `${percent(risk)} → ${percent(rate)}`)),
    ]),
    legend(["first", t("Risk bands")], ["guide", t("Perfect calibration")]),
  );
}

const bandTable = (bands) =>
  table(
    [
      column(t("Risk"), ({ low, high }) =>
        low === high ? percent(low) : `${percent(low)} – ${percent(high)}`,
      ),
      figure(t("Rows"), (band) => count(band.rows)),
      figure(t("Share"), (band) => percent(band.share)),
      figure(t("Model's risk"), (band) => percent(band.mean_risk)),
      figure(t("Bad rate"), (band) => percent(band.bad_rate)),
      figure(t("Lift"), (band) => times(band.lift)),
      figure(t("Bad cases so far"), (band) => percent(band.bad_captured)),
    ],
    bands,
  );

const classTable = ({ classes }) =>
  table(
    [
      column(t("Class"), ({ label }) => String(label)),
      figure(t("Share"), ({ share }) => percent(share)),
      figure(t("Precision"), ({ precision }) => percent(precision)),
      figure(t("Recall"), ({ recall }) => percent(recall)),
    ],
    classes,
  );

function confusion({ confusion: rows }, classes) {
  const cell = (actual, predicted) =>
    h(actual === predicted ? "strong" : "span.muted", count(rows[actual][predicted]));
  return table(
    [
      column(t("Actual ↓ / predicted →"), (actual) => String(classes[actual])),
      ...classes.map((label, predicted) => figure(String(label), (actual) => cell(actual, predicted))),
    ],
    [...classes.keys()],
  );
}

function importance({ importances, permutation_importances, scorecard }) {
  const largest = (values) =>
    Object.entries(values)
      .sort((a, b) => b[1] - a[1])
      .slice(0, MOST_BARS);
  return h(
    "div.halves",
    panel(
      t("Importance"),
      bars(largest(importances), percent),
      hint(
        scorecard
          ? t("Each input's share of the spread of points in training.")
          : t("Each input's share of the gain in training."),
      ),
    ),
    permutation_importances &&
      panel(
        t("Permutation importance"),
        bars(largest(permutation_importances), amount),
        hint(t("The rise in validation error when the input's values are shuffled.")),
      ),
  );
}
