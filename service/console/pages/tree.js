// Exploring a tree, and editing it. Edits gather until they are saved as one new version.

import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { button, field, form, input, numberInput, submit } from "../parts/forms.js";
import { empty, hint, panel } from "../parts/layout.js";
import { revise } from "../parts/revision.js";
import { details } from "../tree/details.js";
import { hasTree, loadRules } from "../tree/loading.js";
import { TreeView } from "../tree/view.js";

export async function treeTab(card) {
  if (!hasTree(card)) return empty(t("This ensemble has no summary tree to show."));
  const { rules, caveats } = await loadRules(card);
  const [edits, about, pending] = [new Map(), h("section.panel"), h("div")];
  function edit(node, change) {
    if (change) edits.set(node, { node, ...change });
    else edits.delete(node);
    fill(pending, edits.size > 0 && unsaved(card, [...edits.values()], edit));
    view.redraw();
    (pending.querySelector(".primary") ?? view.port).focus();
  }
  function onSelect(rule) {
    const isEditable = !rules.approximate && !rule.is_leaf;
    fill(
      about,
      details(rule, rules.classes),
      isEditable && editor(rule, (change) => edit(rule.node, change)),
    );
  }
  const view = new TreeView(rules, { onSelect, edits });
  onSelect(rules.items[0]);
  return [caveats, h("div.beside", view.element, h("div.stack", pending, about))];
}

function editor({ feature, threshold }, change) {
  const drop = button(t("Drop this split"), () => change({ prune: true }));
  if (threshold == null) return h("div.row.divided", drop);
  const isNumber = typeof threshold === "number";
  const cut = (isNumber ? numberInput : input)({ value: threshold, required: true });
  return form(
    () => change({ threshold: isNumber ? cut.valueAsNumber : cut.value }),
    h("div.divided", field(t("Cut on {0}", feature), cut)),
    h("div.row", h("button", t("Move the cut")), drop),
  );
}

function unsaved(card, edits, edit) {
  const line = ({ node, prune, threshold }) =>
    h(
      "li.row.apart",
      prune ? t("Node {0}: drop its split", node) : t("Node {0}: cut at {1}", node, threshold),
      button(t("Undo"), () => edit(node, null), { class: "link" }),
    );
  return panel(
    t("Unsaved edits"),
    h("ul.plain", edits.map(line)),
    hint(t("Saving recounts the tree on its training rows.")),
    form(() => revise(card, { edits }, "tree"), submit(t("Save as a new version"))),
  );
}
