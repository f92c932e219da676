// Finding rules with a high bad rate, measuring one's own, and adding them to a model's policy.

import { modelPage, path } from "../address.js";
import { get, getAll } from "../api.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { count, fromPercent, percent, times } from "../format.js";
import { t } from "../language.js";
import { conditionHelp, faultIn } from "../parts/conditions.js";
import { explored, questionPart } from "../parts/exploration.js";
import { button, checkbox, field, form, numberInput, select, submit } from "../parts/forms.js";
import { badge, hint, panel } from "../parts/layout.js";
import { later, notice } from "../parts/notices.js";
import { downloads, resultOf, start } from "../parts/results.js";
import { column, figure, table } from "../parts/tables.js";
import { versionOptions } from "../parts/versions.js";
import { addRule, draftRules } from "../policy/rules.js";

const VERDICTS = {
  holds: [t("Holds"), "good"],
  weaker: [t("Weaker"), "warn"],
  fails: [t("Fails"), "bad"],
  unproven: [t("Unproven"), "plain"],
  untested: [t("Untested"), "plain"],
};

export async function miningTab(dataset) {
  const [question, work] = [questionPart(dataset), draft("mining", dataset.id)];
  const model = work.keep("model", select(versionOptions(await getAll("models"), work.get("model"))));
  const isAfter = work.keep("after", checkbox(false));
  const own = work.keep("own", h("textarea.condition", { rows: 2, spellcheck: "false" }));
  const fault = h("div");
  const after = h("label", isAfter, " ", t("Search only the rows that this model approves"));
  const showAfter = () => (after.hidden = !model.value);
  model.addEventListener("change", showAfter);
  showAfter();
  const limit = (label, name, value, attributes) =>
    field(label, work.keep(name, numberInput({ name, value, required: true, ...attributes })));
  async function mine({ max_conditions, min_lift, min_share, max_rules }) {
    const tries = own.value.split("\n").filter((line) => line.trim());
    fill(fault);
    await start(work, path`datasets/${dataset.id}/rules`, {
      ...question.options(),
      max_conditions: Number(max_conditions),
      min_lift: Number(min_lift),
      min_hit_rate: fromPercent(min_share),
      max_rules: Number(max_rules),
      try: tries,
      after: (isAfter.checked && model.value) || null,
    }).catch((error) => {
      const faulty = tries[error.field?.match(/^try\.(\d+)/)?.[1]];
      if (!faulty) throw error;
      fill(fault, faultIn(faulty, error));
    });
  }
  const asking = form(
    mine,
    question.element,
    h(
      "div.fields",
      limit(t("Most tests in a rule"), "max_conditions", 3, { min: 1, max: 5, step: 1 }),
      limit(t("Least lift"), "min_lift", 2, { min: 1 }),
      limit(t("Least share of rows (%)"), "min_share", 0.5, { min: 0, max: 100 }),
      limit(t("Most rules"), "max_rules", 20, { min: 0, max: 200, step: 1 }),
      field(t("For the policy of"), model),
    ),
    after,
    field(t("Your own conditions, one on each line"), own),
    fault,
    conditionHelp(dataset.columns.map(({ name }) => name)),
    submit(t("Find rules"), { id: "mine" }),
  );
  const advice = t("Choose the target and its bad outcome, to find short rules with a high bad rate.");
  return [panel(null, asking), resultOf(work, advice, (found, id) => results(found, id, model))];
}

function results(found, id, model) {
  const lists = h("div.stack");
  const load = async () => ruleLists(found, model.value ? await get(path`models/${model.value}`) : null);
  const show = () => fill(lists, later(load));
  model.addEventListener("change", show);
  show();
  return [
    panel(
      null,
      explored(found),
      found.after && hint(t("These are the rows that {0} approves.", found.after)),
      downloads(id, "rules"),
    ),
    lists,
  ];
}

function ruleLists({ target, positive_class, rules, tried, validation }, card) {
  const canAdd = card?.classes.length === 2;
  const judged = (rule) => rule.validation ?? rule;
  const columns = [
    column(t("Condition"), (rule) => [h("code.wide", rule.when), canAdd && adder(card, rule.policy_rule)]),
    column(t("Verdict"), ({ verdict }) => badge(...VERDICTS[verdict])),
    figure(t("Hits"), (rule) => count(judged(rule).rows)),
    figure(t("Share"), (rule) => percent(judged(rule).hit_rate)),
    figure(t("Bad rate"), (rule) => percent(judged(rule).bad_rate)),
    figure(t("Lift"), (rule) => [
      times(judged(rule).lift),
      validation && h("div.hint.unbroken", t("Training: {0}", times(rule.lift))),
    ]),
    figure(t("With those above"), (rule) => [
      percent(judged(rule).cumulative.hit_rate),
      h("div.hint.unbroken", t("Bad rate: {0}", percent(judged(rule).cumulative.bad_rate))),
    ]),
  ];
  const remark = () =>
    hint(
      validation && [
        t("The figures are of the held-out rows, which took no part in finding the rules."),
        " ",
      ],
      canAdd
        ? t(
            "A rule that holds is added to decline, and any other only to watch. Save it on the policy's page.",
          )
        : t("To add a rule to a policy, choose a model with two classes above."),
    );
  const isOtherOutcome = canAdd && (card.target !== target || card.positive_class !== positive_class);
  return [
    isOtherOutcome &&
      notice(
        "warn",
        t(
          "These rules find rows where {0} is {1}, which is not what {2} predicts.",
          target,
          positive_class,
          card.model,
        ),
      ),
    tried.length > 0 && panel(t("Your rules"), table(columns, tried), remark()),
    rules.length > 0 && panel(t("Mined rules"), table(columns, rules), remark()),
  ];
}

function adder(card, rule) {
  const place = h("span");
  const link = h("a", { href: modelPage(card.model, "cutoffs") }, t("Added: open the policy"));
  function add() {
    addRule(card, rule);
    fill(place, link);
    link.focus();
  }
  const isAdded = draftRules(card).some(({ when }) => when === rule.when);
  return fill(place, isAdded ? link : button(t("Add to the policy"), add, { class: "link" }));
}
