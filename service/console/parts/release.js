// Moving an alias: promoting a version, rolling back, and giving a challenger its share.

import { path, refresh } from "../address.js";
import { put } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { fromPercent, toPercent } from "../format.js";
import { t } from "../language.js";
import { button, checkbox, confirmation, field, input, numberInput, select, suggesting } from "./forms.js";
import { hint } from "./layout.js";

// `released` is a model's `name`, with its `aliases` and `challengers` as they were when the page was shown.

const whoGetsIt = ({ name, challengers }) => [
  h("p", t("Callers of {0} get the live version from their next request on.", name)),
  challengers.live && hint(t("Moving the live version also ends its challenger.")),
];

export function promoteButton(released, { version, model }, attributes) {
  function open() {
    const names = new Set(["live", "staging", ...Object.keys(released.aliases)]);
    const [alias, list] = suggesting([...names], { name: "alias", value: "live", required: true });
    const content = [whoGetsIt(released), field(t("Alias"), alias), list];
    confirmMove(t("Promote {0}", model), t("Promote"), released, () => ({ version }), content);
  }
  return button(t("Promote"), open, attributes);
}

export function rollBackButton(released, version) {
  const title = t("Roll back to version {0}", version);
  return button(title, () =>
    confirmMove(title, t("Roll back"), released, () => ({ version }), whoGetsIt(released)),
  );
}

/** `others` are the cards of the versions that are not live. */
export function challengerButtons(released, others) {
  const [version, present] = [released.aliases.live, released.challengers.live];
  const title = present ? t("Change the challenger") : t("Add a challenger");
  function open() {
    const rival = select(
      others.map((card) => [card.version, card.model]),
      present?.version,
    );
    const value = toPercent(present?.share ?? 0.1);
    const share = numberInput({ value, min: 0, max: 100, required: true });
    const move = () => ({
      version,
      challenger: { version: +rival.value, share: fromPercent(share.value) },
    });
    const meaning = t("It decides these applications for real. Their references pick them.");
    confirmMove(title, t("Confirm"), released, move, [
      field(t("Challenger"), rival),
      field(t("Share of applications (%)"), share, meaning),
    ]);
  }
  const end = () => confirmMove(t("End the challenger"), t("Confirm"), released, () => ({ version }));
  return h("div.row", button(title, open), present && button(t("End the challenger"), end));
}

/** Force is offered only once the server has said what would break, and only for the move that it spoke of. */
function confirmMove(title, verb, { name, aliases }, moveOf, content) {
  const [override, work] = [h("div"), draft("release", name)];
  async function move({ alias = "live", note, force }) {
    alias = alias.trim();
    const asked = JSON.stringify([alias, moveOf()]);
    try {
      await put(path`models/${name}/aliases/${alias}`, {
        ...moveOf(),
        note: note || null,
        force: force === asked,
        expect: Object.hasOwn(aliases, alias) ? aliases[alias] : null,
      });
    } catch (error) {
      const box = checkbox(false, { name: "force", value: asked });
      fill(override, error.differences && h("label.row", box, t("Do it anyway, though it breaks callers")));
      if (error.code === "alias_moved") fill(override, h("div", button(t("Show the latest"), refresh)));
      throw error;
    }
    work.clear();
    refresh();
  }
  const note = work.keep("note", input({ name: "note" }));
  confirmation(title, verb, move, content, field(t("Note for the history"), note), override);
}
