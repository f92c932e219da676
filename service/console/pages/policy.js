// A version's rules and cut-offs, with what they would do shown before they are saved.

import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, percent } from "../format.js";
import { t } from "../language.js";
import { evaluated, rulesLeftOut } from "../parts/evaluation.js";
import { fairnessPanels } from "../parts/fairness.js";
import { funnel } from "../parts/funnel.js";
import { empty, hint, panel } from "../parts/layout.js";
import { loading, notice, problem } from "../parts/notices.js";
import { revise } from "../parts/revision.js";
import { savingBar } from "../parts/saving.js";
import { column, figure, table } from "../parts/tables.js";
import { cutoffsPart } from "../policy/cutoffs.js";
import { preview } from "../policy/preview.js";
import { payoffsPart, profitView } from "../policy/profit.js";
import { policyDraft, rulesPart } from "../policy/rules.js";
import { decisionBadge } from "../terms.js";

const TYPING_MS = 700;

export function policyTab(card, { dataset }) {
  if (card.warnings.some(({ code }) => code === "positive_class_assumed"))
    return empty(t("A policy needs to know the bad outcome. Train this model again, and mark it."));
  return evaluated(card, { dataset }, (saved, request, stored) =>
    editor(card, saved, request.dataset, stored, { dataset }),
  );
}

function editor(card, saved, dataset, stored, query) {
  const work = policyDraft(card);
  const [cutoffs, rules] = [cutoffsPart(card.policy, saved.cutoffs, work), rulesPart(card)];
  const payoffs = payoffsPart(stored, draft("payoffs", card.name));
  const [effects, hits, fairness, profit] = [
    h("div.stack", { "aria-live": "polite" }, loading()),
    h("div.stack"),
    h("div.stack"),
    h("div.stack"),
  ];
  const policy = () => ({ ...cutoffs.options(), ...rules.options() }); // The server keeps the rest.
  const isSet = () => Object.values(cutoffs.options()).some((risk) => risk != null);
  // A policy needs a cut-off, so until there is one, the curve and the rules are tried with the highest.
  const request = () => ({
    dataset,
    policy: isSet() ? policy() : { ...rules.options(), review: null, decline: 1 },
  });

  function showEffects(tried, error) {
    const faulty = rules.showFault(error);
    if (tried) cutoffs.showCurve(tried.cutoffs);
    fill(
      effects,
      error && (faulty ? notice("warn", t("Mend the rule {0} below.", faulty.id)) : problem(error)),
    );
    if (tried && !isSet()) fill(effects, hint(t("Set a cut-off to see what the policy would do.")));
    if (tried && isSet())
      fill(effects, tried.lacking !== saved.lacking && rulesLeftOut(tried), outcomes(tried.decisions));
    fill(hits, tried?.rules && [h("h3", t("What the rules catch")), funnel(tried.rules)]);
    fill(fairness, tried && isSet() && (tried.fairness.length ? fairnessPanels(tried.fairness) : noGroups()));
  }
  function showProfit(tried, error) {
    if (tried) fill(profit, profitView(tried.profit, isSet(), cutoffs.approveBelow));
    else if (!error) fill(profit, hint(t("Give both figures to see the profit of each cut-off.")));
    else fill(profit, !error.field?.startsWith("policy") && problem(error));
  }
  // An amount would weight every figure, so the profit has an evaluation of its own.
  const previews = [
    preview(card, request, showEffects, [effects, hits, fairness]),
    preview(card, () => payoffs.options() && { ...request(), ...payoffs.options() }, showProfit, [profit]),
  ];
  const update = (delay) => previews.forEach((each) => each.update(delay));
  update();

  async function save() {
    if (cutoffs.isValid() && rules.isValid())
      await revise(card, { policy: policy() }, "cutoffs", query, work);
  }
  return h(
    "div.stack",
    { oninput: () => update(TYPING_MS), onchange: () => update() },
    h(
      "div.beside",
      panel(
        t("Approval curve"),
        cutoffs.chart,
        hint(t("Click the curve, move a slider or type a risk. A blank means no such cut-off.")),
      ),
      panel(null, cutoffs.element, previews[0].waiting, effects),
    ),
    panel(t("Rules"), rules.element, hits),
    panel(t("Profit"), payoffs.element, previews[1].waiting, profit),
    fairness,
    saved.decisions &&
      panel(
        saved.rules?.length
          ? t("With the saved cut-offs and rules of {0}", card.model)
          : t("With the saved cut-offs of {0}", card.model),
        outcomes(saved.decisions),
      ),
    savingBar(work, save),
  );
}

const noGroups = () =>
  panel(
    t("Fairness"),
    hint(t("To see how the decisions fall on groups, mark a column as protected when you train.")),
  );

const outcomes = (decisions) =>
  table(
    [
      column(t("Decision"), ([decision]) => decisionBadge(decision)),
      figure(t("Rows"), ([, { rows }]) => count(rows)),
      figure(t("Share"), ([, { share }]) => percent(share)),
      figure(t("Bad rate"), ([, { bad_rate }]) => percent(bad_rate)),
    ],
    Object.entries(decisions),
  );
