// Evaluating a version on a dataset, for the pages that show the result.

import { ask, path } from "../address.js";
import { getAll, post } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { t } from "../language.js";
import { measuredOn } from "../terms.js";
import { field, form, select } from "./forms.js";
import { follow } from "./job.js";
import { empty, hint } from "./layout.js";
import { later, notice } from "./notices.js";

const results = new Map(); // Versions and datasets never change, so neither does an evaluation.

/** The server names a dataset of the decision log in English. */
export function datasetName({ id, name, location, not_inputs }) {
  const alias = not_inputs?.length && name.match(/^Decisions of (.+)/)?.[1];
  return alias ? t("Decisions of {0}", alias) : (location ?? name ?? id);
}

export const isUpload = ({ location }) => !location;

/** A folder is offered only for the work that can run on one. */
export const datasetOptions = (datasets, { withFolders } = {}) =>
  datasets
    .filter((dataset) => withFolders || isUpload(dataset))
    .map((dataset) => [dataset.id, `${datasetName(dataset)} · ${moment(dataset.created_at)}`]);

/** A version or a job may have read one dataset, or a list of them. */
export const datasetLinks = (ids, element) =>
  [ids ?? []].flat().map((id) => h(element, { href: path`#/data/${id}` }, t("Open its dataset")));

/**
 * Offers a choice of dataset, at first the version's own, above what `show` makes of the evaluation.
 * It also gets the request that succeeded, and the dataset.
 */
export async function evaluated(card, { dataset, against }, show, ...fields) {
  const datasets = await getAll("datasets");
  const ids = [card.lineage.validation_dataset ?? card.lineage.dataset].flat();
  const own = ids.map((wanted) => datasets.find(({ id }) => id === wanted));
  const options = [["", t("Choose…")], ...datasetOptions(datasets, { withFolders: true })];
  const isOwnFolder = own.some((each) => each?.location); // A job on a whole cluster must be asked for.
  if (own.every(Boolean) && !isOwnFolder) {
    dataset ??= ids.join();
    if (ids.length > 1) options.push([ids.join(), own.map(datasetName).join(" + ")]);
  }
  const choice = field(t("Dataset"), select(options, dataset, { name: "dataset", required: true }));
  const chooser = form(ask, h("div.toolbar", fields, choice, h("button", { id: "evaluate" }, t("Evaluate"))));
  if (!dataset)
    return [
      chooser,
      empty(
        isOwnFolder
          ? t("This version learned from a folder. Choose it, or for a quicker answer an uploaded sample.")
          : t("This version's own data is not here. Choose a dataset with known outcomes."),
      ),
    ];
  const result = later(async (place) => {
    const request = { dataset: dataset.includes(",") ? dataset.split(",") : dataset, against };
    const evaluation = await withRulesIfAble(request, (own) => evaluate(card.model, own, place));
    if (!evaluation) return notice("info", t("The job was cancelled."));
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
  if (!results.get(key))
    results.set(key, await follow(await post(path`models/${model}/evaluate`, request), place));
  return results.get(key);
}
