// Which metrics judge each kind of model.

import { amount, percent, score } from "../format.js";
import { t } from "../language.js";
import { hint, tiles } from "./layout.js";
import { said } from "./notices.js";

const METRICS = [
  ["auc", "AUC", score],
  ["ks", "KS", score],
  ["gini", t("Gini"), score],
  ["r2", "R²", score],
  ["rmse", "RMSE", amount],
  ["mae", "MAE", amount],
  ["accuracy", t("Accuracy"), percent],
  ["brier", t("Brier score"), score],
  ["log_loss", t("Log loss"), score],
].map(([key, name, format]) => ({ key, name, format }));

/** Gives the metrics that are present, the most telling first. */
export const metricsIn = (figures) => METRICS.filter(({ key }) => figures && key in figures);

export function metricTiles(figures) {
  const tile = ({ key, name, format }) => [
    name,
    format(figures[key]),
    figures.training && t("Training: {0}", format(figures.training[key])),
  ];
  const rate = "bad_rate" in figures && [t("Bad rate"), percent(figures.bad_rate)];
  const whyUnknown = new Set(Object.values(figures.undefined ?? {}));
  return [tiles([...metricsIn(figures).map(tile), rate]), [...whyUnknown].map((why) => hint(said(why)))];
}

export const headline = (figures) =>
  metricsIn(figures)
    .slice(0, 2)
    .map(({ key, name, format }) => `${name} ${format(figures[key])}`)
    .join(" · ");
