// The frame around every page, and which page an address shows.

import { here, refresh, visit } from "./address.js";
import { caller, connection, may, signIn, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { language, locale, switchLanguage, t } from "./language.js";
import { datasetPage } from "./pages/dataset.js";
import { datasetsPage } from "./pages/datasets.js";
import { decisionPage, decisionsPage } from "./pages/decisions.js";
import { jobPage, jobsPage } from "./pages/jobs.js";
import { modelsPage } from "./pages/models.js";
import { signInPage } from "./pages/sign-in.js";
import { trialPage } from "./pages/trial.js";
import { versionPage } from "./pages/version.js";
import { button } from "./parts/forms.js";
import { heading } from "./parts/layout.js";
import { loading, notice, problem } from "./parts/notices.js";
import { roleName } from "./terms.js";

// `list` is the page at #/name, and `item` the page at #/name/id.
const SECTIONS = [
  { name: "models", title: t("Models"), isOpen: () => may("train"), list: modelsPage, item: versionPage },
  { name: "try", title: t("Try a record"), isOpen: () => !may("train"), list: trialPage },
  { name: "data", title: t("Data"), isOpen: () => may("train"), list: datasetsPage, item: datasetPage },
  { name: "jobs", title: t("Jobs"), isOpen: () => may("train"), list: jobsPage, item: jobPage },
  { name: "decisions", title: t("Decisions"), isOpen: () => true, list: decisionsPage, item: decisionPage },
];

const [header, main] = [document.querySelector("header"), document.querySelector("main")];

async function show() {
  const [isCurrent, focused] = [visit(), document.activeElement.id];
  document.querySelector("dialog")?.close();
  const slow = setTimeout(() => isCurrent() && fill(main, loading()), 300);
  main.inert = true; // The page that is being left must not act on what is no longer in the address.
  const content = await page().catch((error) => [
    heading(t("This page cannot be shown")),
    problem(error),
    h("div", button(t("Try again"), refresh)),
  ]);
  clearTimeout(slow);
  if (!isCurrent()) return;
  fill(main, content).inert = false;
  const title = main.querySelector("h1");
  document.title = `${title.textContent} · whytree`;
  const kept = document.getElementById(focused);
  if (!kept) scrollTo(0, 0);
  (kept ?? main.querySelector("[autofocus]") ?? title).focus();
}

async function page() {
  let refusal;
  if (!caller) {
    fill(header, bar([]));
    await signIn().catch((error) => {
      if (error.status !== 401) throw error;
      refusal = error;
    });
  }
  const open = caller ? SECTIONS.filter((section) => section.isOpen()) : [];
  fill(header, bar(open));
  if (!caller) return signInPage(refusal);
  const {
    steps: [name, ...ids],
    query,
  } = here();
  const section = name ? open.find((each) => each.name === name) : open[0];
  const shown = ids.length ? section?.item : section?.list;
  if (!shown) throw new Error(t("There is no such page, or this key's role does not allow it."));
  document.getElementById(`to-${section.name}`).ariaCurrent = "page";
  return shown(query, ...ids);
}

function bar(sections) {
  const link = ({ name, title }) => h("a", { href: `#/${name}`, id: `to-${name}` }, title);
  const [other, lang] = language === "zh" ? ["English", "en"] : ["中文", "zh-CN"];
  return [
    h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "whytree"),
    h("nav", { "aria-label": t("Sections") }, sections.map(link)),
    caller && h("span.muted", `${caller.name} · ${roleName(caller.role)}`),
    h("a", { href: "docs", target: "_blank" }, t("API reference")),
    h("button.link", { onclick: switchLanguage, lang }, other),
    caller && h("button.link", { onclick: signOut }, t("Sign out")),
  ];
}

document.documentElement.lang = locale;
const offline = document.body.appendChild(h("div.offline", { role: "status" }));
connection.onChange = (isLost) => fill(offline, isLost && notice("warn", t("Reconnecting to the server…")));
addEventListener("hashchange", show);
show();
