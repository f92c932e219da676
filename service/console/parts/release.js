// Moving an alias: promoting a version, and rolling back.

import { path, refresh } from "../address.js";
import { put } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { button, checkbox, confirmation, field, input, suggesting } from "./forms.js";

export function promoteButton({ name, version, model }, attributes) {
  function open() {
    const [alias, list] = suggesting(["live", "challenger"], {
      name: "alias",
      value: "live",
      required: true,
    });
    const meaning = t("Callers of {0} get the live version from their next request on.", name);
    confirmMove(
      t("Promote {0}", model),
      t("Promote"),
      name,
      version,
      field(t("Alias"), alias, meaning),
      list,
    );
  }
  return button(t("Promote"), open, attributes);
}

export function rollBackButton(name, version) {
  const title = t("Roll back to version {0}", version);
  const meaning = h("p", t("Callers of {0} get the live version from their next request on.", name));
  return button(title, () => confirmMove(title, t("Roll back"), name, version, meaning));
}

/** Force is offered only once the server has said what would break, and only for the alias that it spoke of. */
function confirmMove(title, verb, name, version, ...content) {
  const override = h("div");
  async function move({ alias = "live", note, force }) {
    try {
      await put(path`models/${name}/aliases/${alias}`, {
        version,
        note: note || null,
        force: force === alias,
      });
    } catch (error) {
      const box = checkbox(false, { name: "force", value: alias });
      fill(override, error.differences && h("label.row", box, t("Do it anyway, though it breaks callers")));
      throw error;
    }
    refresh();
  }
  confirmation(
    title,
    verb,
    move,
    content,
    field(t("Note for the history"), input({ name: "note" })),
    override,
  );
}
