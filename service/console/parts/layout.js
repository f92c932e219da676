// The blocks that pages are made of.

import { h } from "../dom.js";

export const heading = (title, subtitle, ...actions) =>
  h(
    "div.heading",
    h("div", h("h1", { tabindex: -1 }, title), subtitle && h("p.muted", subtitle)),
    h("div.row", actions),
  );

export const panel = (title, ...content) => h("section.panel", title && h("h2", title), content);

export const hint = (...text) => h("p.hint", text);

export const empty = (...content) => h("div.empty", content);

/** `kind` gives the badge a colour and a sign: good, warn, bad or info. */
export const badge = (text, kind = "plain") => h(`span.badge.${kind}`, text);

/** Lists pairs of a name and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    given(pairs).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

/** A row of large figures, each a name, a value and perhaps a remark. */
export const tiles = (items) =>
  h(
    "dl.tiles",
    given(items).map(([name, value, remark]) =>
      h("div", h("dt", name), h("dd.figure", value), remark && h("dd.hint", remark)),
    ),
  );

export const disclosure = (title, ...content) => h("details", h("summary", title), h("div.stack", content));

const given = (pairs) => pairs.filter((pair) => pair && pair[1] != null && pair[1] !== false);
