// A page's tabs, in groups by what the reader is doing. A group of several shows them in a second row.

import { h } from "../dom.js";

/**
 * A group is a `name`, a `title` and `tabs`. A tab is a `name`, a `title`, and perhaps `fits(subject)`.
 * Gives the open tab, which is the first unless another has that name, and the links to the others.
 */
export function tabsOf(all, subject, name, addressOf) {
  const groups = all
    .map((group) => ({ ...group, tabs: group.tabs.filter(({ fits }) => fits?.(subject) ?? true) }))
    .filter(({ tabs }) => tabs.length);
  const group = groups.find(({ tabs }) => tabs.some((tab) => tab.name === name)) ?? groups[0];
  const open = group.tabs.find((tab) => tab.name === name) ?? group.tabs[0];
  const link = (id, title, tab, isOpen) =>
    h("a", { href: addressOf(tab.name), id, "aria-current": isOpen && "page" }, title);
  const links = [
    groups.length > 1 &&
      h(
        "nav.tabs",
        groups.map((each) => link(`group-${each.name}`, each.title, each.tabs[0], each === group)),
      ),
    group.tabs.length > 1 &&
      h(
        "nav.pills",
        { "aria-label": group.title },
        group.tabs.map((tab) => link(`tab-${tab.name}`, tab.title, tab, tab === open)),
      ),
  ];
  return { open, links };
}
