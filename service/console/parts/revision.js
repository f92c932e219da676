// Saving a change, which always makes a new version.

import { go, modelPage, path, visit } from "../address.js";
import { getAll, post } from "../api.js";
import { inputName } from "../format.js";
import { t } from "../language.js";
import { datasetOptions, ownDatasets } from "./datasets.js";
import { CHOOSE, field, select } from "./forms.js";
import { hint } from "./layout.js";

/** Saves the revision, clears the draft that it came from, and then shows the new version on that tab. */
export async function revise(card, changes, tab, query, work) {
  const isCurrent = visit();
  const { model } = await post(path`models/${card.model}/revise`, changes);
  work?.clear();
  if (isCurrent()) go(modelPage(model, tab, query));
}

/**
 * Edits are counted on the training rows. If those were deleted, `element` asks which dataset has them now.
 * If the version cannot be edited at all, `refusal` says why.
 */
export async function trainingData({ lineage, update }) {
  if (update) return { refusal: t("An updated version cannot be edited, since its earlier rows are gone.") };
  const [datasets, ids] = [await getAll("datasets"), [lineage.dataset].flat()];
  const own = ownDatasets(ids, datasets);
  if (own.isFolder) return { refusal: t("A version that learned from a folder cannot be edited.") };
  if (own.value) return { dataset: () => undefined };
  const options = [CHOOSE, ...datasetOptions(datasets)];
  const choices = ids.map((id) => select(options, id, { required: true }));
  const why = t("The training rows are no longer here. Upload the same file again, and choose it.");
  return {
    element: [hint(why), choices.map((choice) => field(t("Training data"), choice))],
    dataset: () => (choices.length > 1 ? choices.map(({ value }) => value) : choices[0].value),
  };
}

export function editText({ node, prune, threshold, bin, merge, levels, ...table }) {
  const feature = inputName(table);
  if (prune) return t("Node {0}: drop its split", node);
  if (node != null) return t("Node {0}: cut at {1}", node, threshold);
  if (levels) return t("{0}: {1} moved to bin {2}", feature, levels.join(", "), bin);
  if (merge != null) return t("{0}: bins {1} and {2} merged", feature, bin, merge);
  return t("{0}: bin {1} ends at {2}", feature, bin, threshold);
}
