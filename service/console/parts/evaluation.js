// Evaluating a version on a dataset, for the pages that show the result.

import { ask, path } from "../address.js";
import { getAll } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { t } from "../language.js";
import { measuredOn } from "../terms.js";
import { chosenDatasets, datasetOptions, ownDatasets } from "./datasets.js";
import { CHOOSE, field, form, select } from "./forms.js";
import { cancelled, run } from "./job.js";
import { empty, hint } from "./layout.js";
import { later, notice } from "./notices.js";

const results = new Map(); // Versions and datasets never change, so neither does an evaluation.

/**
 * Offers a choice of dataset, at first the version's own, above what `show` makes of the evaluation.
 * `show` also gets the request that succeeded, and the dataset.
 */
export async function evaluated(card, { dataset, against }, show, ...fields) {
  const datasets = await getAll("datasets");
  // A folder is not chosen for the reader, since its job takes a whole cluster.
  const own = ownDatasets(card.lineage.validation_dataset ?? card.lineage.dataset, datasets);
  const options = [CHOOSE, ...datasetOptions(datasets, { withFolders: true }), ...own.options];
  dataset ??= own.value;
  const choice = field(t("Dataset"), select(options, dataset, { name: "dataset", required: true }));
  const chooser = form(ask, h("div.toolbar", fields, choice, h("button", { id: "evaluate" }, t("Evaluate"))));
  if (!dataset)
    return [
      chooser,
      empty(
        own.isFolder
          ? t("This version learned from a folder. Choose it, or for a quicker answer an uploaded sample.")
          : t("This version's own data is not here. Choose a dataset with known outcomes."),
      ),
    ];
  const result = later(async (place) => {
    const request = { dataset: chosenDatasets(dataset), against };
    const evaluation = await withRulesIfAble(request, (asked) => evaluate(card.model, asked, place));
    if (!evaluation) return cancelled();
    const { measured_on } = evaluation.metrics;
    const stored = datasets.find(({ id }) => id === dataset.split(",")[0]);
    chooser.firstChild.append(h("span.muted.aside", basis(evaluation.metrics)));
    return [
      rulesLeftOut(evaluation),
      evaluation.in_sample && inSample(card.model),
      evaluation.unlabelled_rows > 0 && unlabelled(evaluation.unlabelled_rows, measured_on),
      evaluation.sample &&
        hint(t("Intervals and fairness come from a sample of {0} rows.", count(evaluation.sample.rows))),
      show(evaluation, evaluation.lacking ? { ...request, rules: false } : request, stored),
    ];
  });
  return [chooser, result];
}

/** If the data lacks a field that a rule reads, `send` is called again without rules, and `lacking` names it. */
export const withRulesIfAble = (request, send) =>
  send(request).catch(async (error) => {
    if (error.code !== "unknown_column") throw error;
    const evaluation = await send({ ...request, rules: false });
    return evaluation && { ...evaluation, lacking: error.field };
  });

export const rulesLeftOut = ({ lacking }) =>
  lacking &&
  notice("warn", t("A policy rule reads {0}, which this data lacks, so no rule is applied here.", lacking));

export const basis = ({ measured_on, rows, sample_rows }) => [
  t("Measured on: {0} ({1} rows)", measuredOn(measured_on), count(rows)),
  sample_rows && [" · ", t("by a sample of {0}", count(sample_rows))],
];

export const inSample = (model) =>
  notice(
    "warn",
    t("{0} learned from some of these rows, so its figures flatter it. Evaluate it on other data.", model),
  );

const unlabelled = (rows, on) =>
  notice(
    "info",
    t("{0} rows have no outcome. They count in approval rates, and in no bad rate.", count(rows)),
    " ",
    on === "validation" &&
      t("They are weighted to match the validation rows, so shares may not follow the counts."),
  );

async function evaluate(model, request, place) {
  const key = JSON.stringify([model, request]);
  if (!results.get(key)) results.set(key, await run(path`models/${model}/evaluate`, request, place));
  return results.get(key);
}
