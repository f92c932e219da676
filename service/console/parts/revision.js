// Saving a change, which always makes a new version.

import { go, modelPage, path, visit } from "../address.js";
import { post } from "../api.js";

/** Saves the revision, and then shows the new version on that tab. */
export async function revise(card, changes, tab, query) {
  const isCurrent = visit();
  const { model } = await post(path`models/${card.model}/revise`, changes);
  if (isCurrent()) go(modelPage(model, tab, query));
}
