// Writing a policy's rules. The server alone reads their conditions.

import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { t } from "../language.js";
import { conditionHelp, faultIn } from "../parts/conditions.js";
import { button, field, input, select } from "../parts/forms.js";
import { hint } from "../parts/layout.js";
import { byLanguage, joinedText } from "../parts/texts.js";
import { ACTIONS, IF_UNKNOWN } from "../terms.js";

const NOT_BLANK = { required: true, pattern: ".*\\S.*" };

export const policyDraft = (card) => draft("policy", card.model);

const savedRules = (card) => card.policy?.rules ?? [];

export const draftRules = (card) => structuredClone(policyDraft(card).get("rules", savedRules(card)));

/** Adds a rule to the version's unsaved policy, under an id that is free. */
export function addRule(card, rule) {
  const rules = draftRules(card);
  policyDraft(card).set("rules", [...rules, { ...rule, id: freeId(rules, rule.id) }]);
}

function freeId(rules, wanted) {
  const isFree = (name) => rules.every(({ id }) => id !== name);
  if (wanted && isFree(wanted)) return wanted;
  let number = 1;
  while (!isFree(`${wanted ?? "rule"}_${number}`)) number++;
  return `${wanted ?? "rule"}_${number}`;
}

/** Its element fires `change` also when a rule is removed. */
export function rulesPart(card) {
  const [rules, list] = [draftRules(card), h("div.stack")];
  let faults = new Map();
  function store() {
    const isSaved = JSON.stringify(rules) === JSON.stringify(savedRules(card));
    policyDraft(card).set("rules", isSaved ? undefined : structuredClone(rules));
  }
  function draw() {
    faults = new Map(rules.map((rule) => [rule, h("div")]));
    const row = (rule, at) =>
      h(
        "div.stack.tight.divided",
        { role: "group", "aria-label": t("Rule {0}", at + 1) },
        h(
          "div.rule-fields",
          fieldsOf(rule),
          button(t("Remove"), () => drop(at), { class: "link" }),
        ),
        faults.get(rule),
      );
    fill(list, rules.map(row));
  }
  function drop(at) {
    rules.splice(at, 1);
    store();
    draw();
    list.dispatchEvent(new Event("change", { bubbles: true }));
  }
  function add() {
    rules.push({ id: freeId(rules), when: "", then: "decline", unknown: "review" });
    store();
    draw();
    list.lastChild.querySelector(".condition").focus();
  }
  for (const event of ["input", "change"]) list.addEventListener(event, store);
  draw();
  const written = () => rules.filter(({ when }) => when.trim());
  return {
    element: [
      hint(
        t(
          "The severest of the cut-offs and the matching rules decides, but an approving rule overrides the cut-offs.",
        ),
        " ",
        t("A rule that only watches is counted, and decides nothing."),
      ),
      list,
      h("div.row", button(t("Add a rule"), add)),
      conditionHelp(card.inputs.map(({ name }) => name)),
    ],
    options: () => ({ rules: written().map(withReason) }),
    isValid: () => [...list.querySelectorAll("input")].every((control) => control.reportValidity()),
    /** Shows an error under the rule that it names, and gives that rule. Without an error, clears them all. */
    showFault(error) {
      for (const place of faults.values()) fill(place);
      const rule = written()[error?.field?.match(/rules\.(\d+)/)?.[1]];
      if (rule) fill(faults.get(rule), faultIn(rule.when, error));
      return rule;
    },
  };
}

const isAdverse = ({ then }) => then === "decline" || then === "review";

/** An adverse rule needs a reason, which is at least its name. */
const withReason = (rule) =>
  rule.reason?.code || rule.reason?.text || !isAdverse(rule) ? rule : { ...rule, reason: { code: rule.id } };

function fieldsOf(rule) {
  const bound = (control, write) => {
    for (const event of ["input", "change"]) control.addEventListener(event, () => write(control.value));
    return control;
  };
  const own = (key, control) => bound(control, (value) => (rule[key] = value));
  const { code, text } = rule.reason ?? {};
  const setReason = (change) => (rule.reason = { ...rule.reason, ...change });
  const [en, zh] = ["en", "zh"].map((key) =>
    bound(input({ value: byLanguage(text)[key] }), () => setReason({ text: joinedText(en.value, zh.value) })),
  );
  const actions = Object.entries(ACTIONS).map(([action, [name]]) => [action, name]);
  const condition = input({ value: rule.when, class: "condition", spellcheck: "false", ...NOT_BLANK });
  const [then, unknown] = [
    own("then", select(actions, rule.then)),
    own("unknown", select(Object.entries(IF_UNKNOWN), rule.unknown)),
  ];
  const showUnknown = () => (unknown.disabled = !isAdverse(rule));
  then.addEventListener("change", showUnknown);
  showUnknown();
  return [
    field(t("Condition"), own("when", condition)),
    field(t("Then"), then),
    field(t("If a value is missing"), unknown),
    field(t("Rule name"), own("id", input({ value: rule.id, required: true, maxlength: 64 }))),
    field(
      t("Reason code"),
      bound(input({ value: code }), (value) => setReason({ code: value || null })),
    ),
    field(t("English text"), en),
    field(t("Chinese text"), zh),
  ];
}
