// Help for someone who writes a condition.

import { h } from "../dom.js";
import { t } from "../language.js";
import { disclosure, facts } from "./layout.js";
import { problem } from "./notices.js";

export const conditionHelp = (names) =>
  disclosure(
    t("How to write a condition"),
    facts([
      [t("Compare"), h("code", "age < 18")],
      [t("Choose levels"), h("code", 'region in ["north", "east"]')],
      [t("Test for a blank"), h("code", "income is missing")],
      [t("Test an item"), h("code", 'apps["quick_loan"] > 0')],
      [t("Join tests"), h("code", "age < 25 and (debt > 0.6 or late >= 2)")],
      [t("A name with spaces or signs"), h("code", "`loan amount` > 5000")],
      [t("Names"), names.join(", ")],
    ]),
  );

/** Shows the server's error, and marks its place in the condition. A position counts characters from 1. */
export function faultIn(condition, error) {
  const [characters, at] = [[...condition], error.position - 1];
  const [before, after] = [characters.slice(0, at).join(""), characters.slice(at + 1).join("")];
  const message = problem(error);
  for (const name of message.querySelectorAll("code"))
    if (name.textContent === error.field) name.replaceWith(t("Condition"));
  return h(
    "div.stack.tight",
    error.position && h("code.rule", before, h("mark", characters[at] ?? " "), after),
    message,
  );
}
