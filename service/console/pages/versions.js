// Every version of a model, and who released which.

import { modelPage, path } from "../address.js";
import { get, may } from "../api.js";
import { h } from "../dom.js";
import { count, DASH, moment, percent } from "../format.js";
import { t } from "../language.js";
import { badge, panel } from "../parts/layout.js";
import { headline } from "../parts/metrics.js";
import { promoteButton, rollBackButton } from "../parts/release.js";
import { column, figure, listing } from "../parts/tables.js";
import { ALGORITHMS, aliasBadge, aliasName, measuredOn, originName } from "../terms.js";

export async function versionsTab({ name }) {
  const [versions, history, { items: moves }] = await Promise.all([
    listing(versionColumns(), path`models/${name}/versions`),
    listing(moveColumns(), path`models/${name}/aliases`, {}, t("No version has been released yet.")),
    get(path`models/${name}/aliases`, { limit: 1000 }),
  ]);
  const earlier = may("admin") && rollBackTarget(moves);
  return [
    panel(
      null,
      h("div.row.apart", h("h2", t("Versions")), earlier && rollBackButton(name, earlier)),
      versions,
    ),
    panel(t("Release history"), history),
  ];
}

/** Finds the version that was live before this one. A rollback undoes later moves, so a second goes further. */
function rollBackTarget(moves) {
  const released = [];
  for (const { alias, version } of moves.toReversed()) {
    if (alias !== "live") continue;
    if (released.at(-2) === version) released.pop();
    else if (released.at(-1) !== version) released.push(version);
  }
  return released.at(-2) ?? false;
}

const versionColumns = () => [
  column(t("Version"), ({ model, aliases }) =>
    h("div.row.tight", h("a", { href: modelPage(model) }, model), aliases.map(aliasBadge)),
  ),
  column(t("Algorithm"), ({ algorithm }) => ALGORITHMS[algorithm]),
  figure(t("Leaves"), ({ algorithm, n_leaves }) => (algorithm === "scorecard" ? DASH : count(n_leaves))),
  column(t("Performance"), ({ metrics }) =>
    metrics ? [headline(metrics), h("div.hint", measuredOn(metrics.measured_on))] : DASH,
  ),
  column(t("Origin"), ({ lineage }) => [
    originName(lineage.origin),
    lineage.based_on && h("div.hint", t("from {0}", lineage.based_on)),
  ]),
  column(t("Created"), ({ lineage }) => [moment(lineage.created_at), h("div.hint", lineage.created_by)]),
  may("admin") &&
    figure(
      "",
      (card) =>
        !card.aliases.includes("live") && promoteButton(card, { "aria-label": t("Promote {0}", card.model) }),
    ),
];

const tried = ({ source, rows, before, after }) =>
  source
    ? [`${percent(before.approve)} → ${percent(after.approve)}`, h("div.hint", t("On {0} rows", count(rows)))]
    : h("span.muted", t("No rows were tried"));

const moveColumns = () => [
  column(t("When"), ({ moved_at }) => moment(moved_at)),
  column(t("Alias"), ({ alias }) => aliasName(alias)),
  column(t("Version"), ({ previous, version, forced, challenger }) => [
    `${previous ?? DASH} → ${version ?? DASH} `,
    forced && badge(t("forced"), "warn"),
    challenger && h("div.hint", t("{0} go to version {1}", percent(challenger.share), challenger.version)),
  ]),
  column(t("Approval rate"), ({ trial }) => trial && tried(trial)),
  column(t("By"), ({ moved_by }) => moved_by),
  column(t("Note"), ({ note }) => note),
];
