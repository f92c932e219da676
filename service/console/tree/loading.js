// Fetching a version's tree.

import { path } from "../address.js";
import { get } from "../api.js";
import { t } from "../language.js";
import { approximate } from "../parts/answer.js";
import { notice } from "../parts/notices.js";

const MOST_LEAVES = 10_000;
const TOP_LEVELS = { cart: 12, "c4.5": 6, id3: 4 }; // A multiway tree widens faster.

export const hasTree = (card) => !card.scorecard && (card.n_trees === 1 || card.summary_tree != null);

/** Fetches the rules, and the caveats that go with them. A huge tree comes without its deeper nodes. */
export async function loadRules(card) {
  const max_depth = card.n_leaves > MOST_LEAVES ? TOP_LEVELS[card.algorithm] : null;
  const rules = await get(path`models/${card.model}/rules`, { max_depth });
  const caveats = [
    rules.approximate && approximate(rules.fidelity),
    max_depth != null &&
      max_depth < card.depth &&
      notice("info", t("This tree is very large, so only its top {0} levels are drawn.", max_depth)),
  ];
  return { rules, caveats };
}
