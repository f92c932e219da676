// One version of a model: its heading and its tabs.

import { modelPage, path } from "../address.js";
import { get, may } from "../api.js";
import { count, plainPercent } from "../format.js";
import { t } from "../language.js";
import { badge, heading } from "../parts/layout.js";
import { later } from "../parts/notices.js";
import { promoteButton } from "../parts/release.js";
import { tabsOf } from "../parts/tabs.js";
import { ALGORITHMS, aliasBadge } from "../terms.js";
import { cardTab } from "./card.js";
import { comparisonTab } from "./comparison.js";
import { driftTab } from "./drift.js";
import { outcomesTab } from "./outcomes.js";
import { performanceTab } from "./performance.js";
import { pointsTab } from "./points.js";
import { policyTab } from "./policy.js";
import { reasonsTab } from "./reasons.js";
import { reportTab } from "./report.js";
import { scoringTab } from "./scoring.js";
import { treeTab } from "./tree.js";
import { trialTab } from "./trial.js";
import { updateTab } from "./update.js";
import { versionsTab } from "./versions.js";

const isBinary = (card) => card.classes.length === 2;

// A tab's `show` gets the card and the address's query.
const GROUPS = [
  {
    name: "model",
    title: t("Model"),
    tabs: [
      { name: "card", title: t("Card"), show: cardTab },
      { name: "tree", title: t("Tree"), show: treeTab, fits: (card) => !card.scorecard },
      { name: "points", title: t("Scorecard"), show: pointsTab, fits: (card) => "scorecard" in card },
      { name: "performance", title: t("Performance"), show: performanceTab },
      { name: "reasons", title: t("Reasons and grades"), show: reasonsTab },
      { name: "try", title: t("Try a record"), show: trialTab },
    ],
  },
  {
    name: "policy",
    title: t("Policy"),
    tabs: [{ name: "cutoffs", show: policyTab, fits: isBinary }],
  },
  {
    name: "release",
    title: t("Release"),
    tabs: [
      { name: "compare", title: t("Compare"), show: comparisonTab },
      { name: "versions", title: t("Versions"), show: versionsTab },
      { name: "report", title: t("Report"), show: reportTab },
    ],
  },
  {
    name: "watch",
    title: t("Watch"),
    tabs: [
      { name: "outcomes", title: t("Outcomes"), show: outcomesTab },
      { name: "drift", title: t("Drift"), show: driftTab },
      { name: "update", title: t("Update"), show: updateTab },
    ],
  },
  { name: "score", title: t("Score a file"), tabs: [{ name: "score", show: scoringTab }] },
];

export async function versionPage(query, ref, name) {
  const card = await get(path`models/${ref}`);
  const released = { name: card.name, ...(await get(path`models/${card.name}/aliases`, { limit: 1 })) };
  const { open, links } = tabsOf(GROUPS, card, name, (tab) => modelPage(card.model, tab));
  const isLive = card.aliases.includes("live");
  const { version, share } = released.challengers.live ?? {};
  const standing =
    version === card.version
      ? badge(t("challenger, {0}", plainPercent(share)), "info")
      : !isLive && badge(t("not live"));
  const title = [card.model, " ", standing, card.aliases.map(aliasBadge)];
  return [
    heading(
      title,
      summary(card),
      !isLive && may("admin") && promoteButton(released, card, { class: "primary" }),
    ),
    links,
    later(async () => open.show(card, query)),
  ];
}

function summary({ algorithm, target, positive_class, n_trees, n_leaves, scorecard }) {
  const predicts =
    positive_class == null ? t("predicts {0}", target) : t("risk that {0} is {1}", target, positive_class);
  const size = n_trees > 1 ? t("trees: {0}", count(n_trees)) : t("leaves: {0}", count(n_leaves));
  return [ALGORITHMS[algorithm], predicts, ...(scorecard ? [] : [size])].join(" · ");
}
