// Exploring a tree, and editing it. Edits gather until they are saved as one new version.

import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { inputName } from "../format.js";
import { t } from "../language.js";
import { button, field, form, input, numberInput, submit } from "../parts/forms.js";
import { empty, hint, panel } from "../parts/layout.js";
import { editText, revise, trainingData } from "../parts/revision.js";
import { details } from "../tree/details.js";
import { leavesPanel } from "../tree/leaves.js";
import { hasTree, loadRules } from "../tree/loading.js";
import { TreeView } from "../tree/view.js";

export async function treeTab(card) {
  if (!hasTree(card)) return empty(t("This ensemble has no summary tree to show."));
  const [{ rules, caveats }, data] = await Promise.all([loadRules(card), trainingData(card)]);
  const work = draft("tree", card.model);
  const [edits, about, pending] = [new Map(work.get("edits")), h("section.panel"), h("div")];
  const save = () => revise(card, { edits: [...edits.values()], dataset: data.dataset() }, "tree", {}, work);
  const showEdits = () => fill(pending, edits.size > 0 && unsaved([...edits.values()], edit, save, data));
  function edit(node, change) {
    if (change) edits.set(node, { node, ...change });
    else edits.delete(node);
    work.set("edits", [...edits]);
    showEdits();
    view.redraw();
    (pending.querySelector(".primary") ?? view.port).focus();
  }
  function onSelect(rule) {
    work.set("selected", rule.node);
    const editing = data.refusal
      ? hint(data.refusal)
      : editor(rule, work, (change) => edit(rule.node, change));
    fill(about, details(rule, rules.classes), !rules.approximate && !rule.is_leaf && editing);
  }
  const view = new TreeView(rules, { onSelect, edits });
  function choose(node) {
    view.reveal(node);
    view.port.focus({ preventScroll: true });
    view.element.scrollIntoView({ block: "nearest" });
  }
  view.reveal(work.get("selected", rules.items[0].node));
  showEdits();
  return [caveats, h("div.beside", view.element, h("div.stack", pending, about)), leavesPanel(rules, choose)];
}

function editor(rule, work, change) {
  const { node, threshold } = rule;
  const drop = button(t("Drop this split"), () => change({ prune: true }));
  if (threshold == null) return h("div.row.divided", drop);
  const isNumber = typeof threshold === "number";
  const cut = work.keep(
    `cut ${node}`,
    (isNumber ? numberInput : input)({ value: threshold, required: true }),
  );
  return form(
    () => change({ threshold: isNumber ? cut.valueAsNumber : cut.value }),
    h("div.divided", field(t("Cut on {0}", inputName(rule)), cut)),
    h("div.row", h("button", t("Move the cut")), drop),
  );
}

function unsaved(edits, edit, save, data) {
  const line = (each) =>
    h(
      "li.row.apart",
      editText(each),
      button(t("Undo"), () => edit(each.node, null), { class: "link" }),
    );
  return panel(
    t("Unsaved edits"),
    h("ul.plain", edits.map(line)),
    hint(t("Saving recounts the tree on its training rows.")),
    form(save, data.element, submit(t("Save as a new version"))),
  );
}
