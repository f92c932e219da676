// Saving a change, which always makes a new version.

import { go, modelPage, path, visit } from "../address.js";
import { post } from "../api.js";

/** Saves the revision, clears the draft that it came from, and then shows the new version on that tab. */
export async function revise(card, changes, tab, query, work) {
  const isCurrent = visit();
  const { model } = await post(path`models/${card.model}/revise`, changes);
  work?.clear();
  if (isCurrent()) go(modelPage(model, tab, query));
}
