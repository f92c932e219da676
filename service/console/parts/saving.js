// A bar that stays in view while a draft holds anything, however long the page.

import { h } from "../dom.js";
import { t } from "../language.js";
import { action, unsavedNote } from "./forms.js";

/** This is no form, because Enter in a field must not make a version. */
export function savingBar(work, save, ...content) {
  const saving = action(t("Save as a new version"), save, { class: "primary" });
  return h("section.panel.pinned", h("div.stack.tight", content, unsavedNote(work)), saving);
}
