// Errors, warnings and waiting.

import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { say, titleOf } from "../messages.js";

export const notice = (kind, ...content) => h(`div.notice.${kind}`, h("div", content));

export function problem(error) {
  const differences =
    error.differences &&
    h(
      "ul",
      error.differences.map((text) => h("li", said(text))),
    );
  return h("div.notice.bad", { role: "alert" }, h("div", said(error), differences));
}

export function warnings(notices) {
  const line = (own) => h("li", h("strong", t("{0}.", titleOf(own.code) ?? t("Note"))), " ", said(own));
  return (
    notices.length > 0 && notice("warn", h("ul.warnings", { "aria-label": t("Warnings") }, notices.map(line)))
  );
}

export const loading = () => h("p.loading", { role: "status" }, t("Loading…"));

/** A place that fills when the content is ready. Until then, `load` may put something else there. */
export function later(load) {
  const place = h("div.stack", loading());
  load(place).then(
    (content) => fill(place, content),
    (error) => fill(place, problem(error)),
  );
  return place;
}

/** A message of the API in the reader's language. The API puts names between backticks. */
export const said = (message) =>
  say(message)
    .split(/`([^`]+)`/)
    .map((part, at) => (at % 2 ? h("code", part) : part));
