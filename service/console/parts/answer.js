// A prediction with its reasons, as tried or as recorded.

import { h } from "../dom.js";
import {
  amount,
  count,
  finePercent,
  inputName,
  literal,
  percent,
  points,
  score,
  signedAmount,
  signedScore,
} from "../format.js";
import { t } from "../language.js";
import { deciderName, decisionBadge, DECISIONS, viaName } from "../terms.js";
import { bars } from "./charts.js";
import { badge, facts, hint, panel } from "./layout.js";
import { notice, warnings } from "./notices.js";
import { column, figure, table } from "./tables.js";

const MOST_BARS = 10;

export function verdict(answer) {
  const { reasons, contributions, counterfactual } = answer.explanation ?? {};
  return panel(
    null,
    outcome(answer),
    warnings(answer.warnings),
    reasons && [
      h("h3", t("Reasons")),
      reasons.length ? h("ol.reasons", reasons.map(reason)) : hint(noReason(answer)),
    ],
    contributions && contributionBars(contributions, answer),
    counterfactual !== undefined && counterfactual?.changes.length !== 0 && changes(counterfactual),
  );
}

function outcome({ prediction, probabilities, risk, decision, grade, score: total, decided_by, rules }) {
  const [name, value] =
    risk != null
      ? [t("Risk"), finePercent(risk)]
      : [t("Prediction"), probabilities ? String(prediction) : amount(prediction)];
  const likeliest = Object.entries(probabilities ?? {})
    .sort((a, b) => b[1] - a[1])
    .slice(0, 5);
  return [
    h(
      "div.row.apart.outcome",
      h("div", h("div.muted", name), h("div.figure", value)),
      decision && decisionBadge(decision),
    ),
    risk != null &&
      facts([
        [t("Prediction"), String(prediction)],
        [t("Score"), total],
        [t("Grade"), grade],
        [t("Decided by"), decided_by && deciderName(decided_by)],
        [t("Matching rules"), rules?.length > 0 && rules.join(", ")],
      ]),
    risk == null && probabilities && bars(likeliest, percent),
  ];
}

const reason = ({ code, feature, item, text }) =>
  h(
    "li",
    text,
    " ",
    code !== feature && badge(code),
    item != null && h("div.hint", t("Item"), " ", h("code", item)),
  );

function noReason({ risk, score: total, decided_by }) {
  if (decided_by === "rule") return t("A policy rule gave this decision.");
  if (total != null) return t("No input lost points.");
  return risk == null
    ? t("No input on its path raises the estimate.")
    : t("No input on its path raises the risk.");
}

function contributionBars({ base, scale, features }, { risk }) {
  const ranked = Object.entries(features)
    .filter(([, value]) => value)
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const rest = ranked.splice(MOST_BARS);
  if (rest.length)
    ranked.push([t("{0} others", rest.length), rest.reduce((sum, [, value]) => sum + value, 0)]);
  const [format, meaning] = {
    probability: [points, t("Percentage points, from an average of {0}.", finePercent(base))],
    log_odds: [signedScore, t("Log-odds, from an average of {0}.", score(base))],
    value: [signedAmount, t("From an average of {0}.", amount(base))],
  }[scale];
  const kindOf = (value) => (value > 0 && risk != null ? "second" : "first");
  return [h("h3", t("Contributions")), bars(ranked, format, kindOf), hint(meaning)];
}

function changes(counterfactual) {
  const title = h("h3", t("What would change the answer"));
  if (!counterfactual) return [title, hint(t("No change to the changeable inputs would."))];
  const { changes: steps, risk, decision, prediction } = counterfactual;
  return [
    title,
    facts([
      ...steps.map((step) => [inputName(step), `${step.from} → ${step.to}`]),
      [t("Risk"), risk != null && finePercent(risk)],
      decision ? [t("It would then be"), DECISIONS[decision][0]] : [t("Prediction"), String(prediction)],
    ]),
  ];
}

export const approximate = (fidelity) =>
  notice(
    "info",
    h("strong", t("Approximate.")),
    " ",
    t(
      "This is a summary tree of the ensemble (fidelity R² {0}). Answers come from the ensemble itself.",
      score(fidelity),
    ),
  );

const ruleText = (rule) => rule && h("code.rule", rule);

function pointsTable({ base_points, points: lines, rule }) {
  const columns = [
    column(t("Input"), inputName),
    column(t("Value"), (line) => h("span.unbroken", literal(line.value))),
    column(t("Bin"), (line) => h("code", line.bin)),
    figure(t("Points"), (line) => line.points),
    figure(t("Best points"), (line) => line.max_points),
  ];
  return panel(t("Points"), ruleText(rule), table(columns, lines), facts([[t("Base points"), base_points]]));
}

/** Lists each path's steps, or a scorecard's points. */
export function route({ explanation, probabilities }) {
  if (explanation?.points) return pointsTable(explanation);
  const { paths = [], rule, omitted_weight } = explanation ?? {};
  if (!paths.length && !rule) return null;
  const columns = [
    column(t("Node"), (step) => step.node),
    column(t("Input"), inputName),
    column(t("Value"), (step) => h("span.unbroken", literal(step.value))),
    column(t("Test"), (step) => [test(step), " ", step.via !== "value" && badge(viaName(step))]),
    figure(t("Training rows left"), (step) => count(step.samples)),
    figure(t("Estimate after it"), (step) => (probabilities ? percent : amount)(step.estimate)),
  ];
  return panel(
    explanation.approximate ? t("Path in the summary tree (approximate)") : t("Path"),
    ruleText(rule),
    paths.map(({ weight, steps }) => [
      paths.length > 1 && h("h3", t("Weight {0}", percent(weight))),
      steps.length > 0 && table(columns, steps),
    ]),
    omitted_weight > 0 &&
      hint(t("Lighter paths, of weight {0} together, are not shown.", percent(omitted_weight))),
  );
}

/** A line may break between two levels or two bounds, but not inside one. */
function test({ operator, threshold, low, high, values }) {
  const parts =
    operator === "between"
      ? [`> ${low}`, `<= ${high}`]
      : operator === "in"
        ? values.map((value, at) => `${at ? "" : "in "}${JSON.stringify(value)}`)
        : [`${operator} ${threshold ?? ""}`.trim()];
  return h(
    "code",
    { class: parts.length > 3 && "wide" },
    parts.map((part, at) => [at > 0 && ", ", h("span.unbroken", part)]),
  );
}
