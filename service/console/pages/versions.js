// Every version of a model, and who released which.

import { modelPage, path } from "../address.js";
import { get, getAll, may } from "../api.js";
import { h } from "../dom.js";
import { count, DASH, moment, percent, plainPercent } from "../format.js";
import { t } from "../language.js";
import { badge, hint, panel } from "../parts/layout.js";
import { headline } from "../parts/metrics.js";
import { challengerButtons, promoteButton, rollBackButton } from "../parts/release.js";
import { column, figure, listing, table } from "../parts/tables.js";
import { ALGORITHMS, aliasBadge, aliasName, measuredOn, originName } from "../terms.js";

export async function versionsTab({ name }) {
  const [versions, history, { items: moves, ...pointers }] = await Promise.all([
    getAll(path`models/${name}/versions`),
    listing(moveColumns(), path`models/${name}/aliases`, {}, t("No version has been released yet.")),
    get(path`models/${name}/aliases`, { limit: 1000 }),
  ]);
  const [released, earlier] = [{ name, ...pointers }, rollBackTarget(moves)];
  const canRollBack = may("admin") && versions.some(({ version }) => version === earlier);
  return [
    panel(
      null,
      h("div.row.apart", h("h2", t("Versions")), canRollBack && rollBackButton(released, earlier)),
      table(versionColumns(released), versions),
    ),
    challengerPanel(released, versions),
    panel(t("Release history"), history),
  ];
}

function challengerPanel(released, versions) {
  const { name, aliases, challengers } = released;
  const others = versions.filter(({ version }) => version !== aliases.live);
  if (!aliases.live || !others.length) return null;
  const { version, share } = challengers.live ?? {};
  return panel(
    t("Challenger"),
    version
      ? h("p", t("{0} answers {1} of the live applications.", `${name}:${version}`, plainPercent(share)))
      : hint(
          t(
            "None. A challenger answers a share of the live applications, so that outcomes can compare the two.",
          ),
        ),
    may("admin") && challengerButtons(released, others),
  );
}

/** Finds the version that was live before this one. A rollback undoes later moves, so a second goes further. */
function rollBackTarget(moves) {
  const released = [];
  for (const { alias, version } of moves.toReversed()) {
    if (alias !== "live") continue;
    if (released.at(-2) === version) released.pop();
    else if (released.at(-1) !== version) released.push(version);
  }
  return released.at(-2);
}

const versionColumns = (released) => [
  column(t("Version"), ({ model, aliases }) =>
    h("div.row.tight", h("a", { href: modelPage(model) }, model), aliases.map(aliasBadge)),
  ),
  column(t("Algorithm"), ({ algorithm }) => ALGORITHMS[algorithm]),
  figure(t("Leaves"), ({ algorithm, n_leaves }) => (algorithm === "scorecard" ? DASH : count(n_leaves))),
  column(t("Performance"), ({ metrics }) =>
    metrics ? [h("span.unbroken", headline(metrics)), h("div.hint", measuredOn(metrics.measured_on))] : DASH,
  ),
  column(t("Origin"), ({ lineage }) => [
    h("span.unbroken", originName(lineage.origin)),
    lineage.based_on && h("div.hint.unbroken", t("from {0}", lineage.based_on)),
  ]),
  column(t("Created"), ({ lineage }) => [
    h("span.unbroken", moment(lineage.created_at)),
    h("div.hint", lineage.created_by),
  ]),
  may("admin") &&
    figure(
      "",
      (card) =>
        !card.aliases.includes("live") &&
        promoteButton(released, card, { "aria-label": t("Promote {0}", card.model) }),
    ),
];

const tried = ({ source, rows, before, after }) =>
  source
    ? [`${percent(before.approve)} → ${percent(after.approve)}`, h("div.hint", t("On {0} rows", count(rows)))]
    : h("span.muted", t("No rows were tried"));

// The server writes these notes itself.
const OWN_NOTES = new Map([
  ["first version", t("first version")],
  ["promoted", t("promoted")],
]);

const moveColumns = () => [
  column(t("When"), ({ moved_at }) => h("span.unbroken", moment(moved_at))),
  column(t("Alias"), ({ alias }) => h("span.unbroken", aliasName(alias))),
  column(t("Version"), ({ previous, version, forced, challenger }) => [
    `${previous ?? DASH} → ${version ?? DASH} `,
    forced && badge(t("forced"), "warn"),
    challenger &&
      h("div.hint.unbroken", t("{0} go to version {1}", percent(challenger.share), challenger.version)),
  ]),
  column(t("Approval rate"), ({ trial }) => trial && tried(trial)),
  column(t("By"), ({ moved_by }) => moved_by),
  column(t("Note"), ({ note }) => OWN_NOTES.get(note) ?? note),
];
