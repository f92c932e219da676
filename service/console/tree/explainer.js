// An answer beside the tree that gave it.

import { h } from "../dom.js";
import { route, verdict } from "../parts/answer.js";
import { hasTree, loadRules } from "./loading.js";
import { TreeView } from "./view.js";

/** Gives a function that shows an answer of this version. Without a card there is no tree to highlight. */
export async function explainer(card) {
  const { rules, caveats } = card && hasTree(card) ? await loadRules(card) : {};
  return (answer, ...more) => {
    const paths = answer.explanation?.paths;
    const tree = rules && paths && [caveats, new TreeView(rules, { paths }).element];
    return h("div.beside.answer", h("div.stack", tree, route(answer), more), verdict(answer));
  };
}
