// What an applicant is told: the inputs' names, their reason codes and texts, and the grades.

import { modelPage } from "../address.js";
import { fill, h } from "../dom.js";
import { draft } from "../drafts.js";
import { fromPercent, toPercent } from "../format.js";
import { t } from "../language.js";
import { button, input, numberInput } from "../parts/forms.js";
import { hint, panel } from "../parts/layout.js";
import { revise } from "../parts/revision.js";
import { savingBar } from "../parts/saving.js";
import { column, table } from "../parts/tables.js";
import { byLanguage, joinedText } from "../parts/texts.js";

export function reasonsTab(card) {
  const work = draft("reasons", card.model);
  const [texts, grades] = [textsPart(card, work), card.classes.length === 2 && gradesPart(card, work)];
  const fields = h(
    "form.stack",
    panel(t("Reason texts"), texts.element),
    grades && panel(t("Grades"), grades.element),
  );
  const save = () =>
    fields.reportValidity() &&
    revise(card, { ...texts.changes(), ...grades.changes?.() }, "reasons", {}, work);
  return [fields, savingBar(work, save)];
}

function textsPart({ inputs }, work) {
  const lines = inputs
    .filter(({ rules_only }) => !rules_only)
    .toSorted((a, b) => b.used - a.used)
    .flatMap(linesOf);
  const keyOf = (line, part) => JSON.stringify([line.name, line.side, part]);
  const typed = (line, part) => work.get(keyOf(line, part), line[part]).trim();
  const isTyped = (line, part) => work.get(keyOf(line, part)) !== undefined;
  const box = (title, part, size) =>
    column(title, (line) => {
      const label = `${title}: ${line.name}${part === "label" ? "" : `, ${line.when}`}`;
      const attributes = { value: line[part], class: size, placeholder: title, "aria-label": label };
      return part in line && work.keep(keyOf(line, part), input(attributes));
    });
  function changes() {
    const columns = new Map();
    const settingsOf = ({ name }) => columns.get(name) ?? columns.set(name, {}).get(name);
    for (const line of lines) {
      if (isTyped(line, "label")) settingsOf(line).label = typed(line, "label") || null;
      if (!["code", "en", "zh"].some((part) => isTyped(line, part))) continue;
      const [code, en, zh] = ["code", "en", "zh"].map((part) => typed(line, part));
      const wording = { code: code || null, text: joinedText(en, zh) };
      const changed = line.side ? { [line.side]: (wording.code ?? wording.text) && wording } : wording;
      settingsOf(line).reason = { ...settingsOf(line).reason, ...changed };
    }
    return columns.size ? { columns: Object.fromEntries(columns) } : {};
  }
  const columns = [
    column(t("Input"), (line) => "label" in line && h("strong", line.name)),
    box(t("Shown as"), "label", "medium"),
    column(t("Given when"), (line) => h("span.unbroken", line.when)),
    box(t("Code"), "code", "short"),
    box(t("English text"), "en", "long"),
    box(t("Chinese text"), "zh", "long"),
  ];
  const rule = t("A text is given only where it is true of the record. A blank gets a neutral sentence.");
  return { element: [hint(rule), h("div.wordings", table(columns, lines))], changes };
}

/** A reason's own code and text, whose `side` is null, are for the input's riskier end. */
function linesOf({ name, label, type, order, direction, reason }) {
  const isOrdered = !["categorical", "items"].includes(type) || order != null;
  const hasOwn = !isOrdered || direction != null || (reason?.code ?? reason?.text) != null;
  const sides = isOrdered ? ["low", "high"].filter((side) => side !== direction || reason?.[side]) : [];
  const names = { low: t("it is too low"), high: t("it is too high") };
  const own = !isOrdered
    ? type === "items"
      ? t("its items raise the risk")
      : t("another level is safer")
    : (!reason?.[direction] && names[direction]) || t("by default");
  return [...(hasOwn ? [null] : []), ...sides].map((side, at) => {
    const { code, text } = (side ? reason?.[side] : reason) ?? {};
    const when = names[side] ?? own;
    return { name, side, when, code: code ?? "", ...byLanguage(text), ...(!at && { label: label ?? "" }) };
  });
}

function gradesPart({ model, policy }, work) {
  if (!policy) {
    const link = h("a", { href: modelPage(model, "cutoffs") }, t("Choose cut-offs"));
    return { element: hint(t("Grades are part of a policy, so set a cut-off first."), " ", link) };
  }
  const saved = Object.entries(policy.grades).toSorted((a, b) => a[1] - b[1]);
  const grades = work.get("grades") ?? saved.map(([name, risk]) => ({ name, from: toPercent(risk) }));
  const list = h("div.stack.tight");
  const change = (act) => () => {
    act();
    work.set("grades", grades);
    show();
    [...list.querySelectorAll("input")].at(-2)?.focus();
  };
  function line(grade, at) {
    const bound = (key) => ({
      value: grade[key],
      required: true,
      class: "short",
      oninput({ target }) {
        grade[key] = target.value;
        work.set("grades", grades);
      },
    });
    return h(
      "div.row",
      input({ ...bound("name"), "aria-label": t("Name of grade {0}", at + 1) }),
      t("from a risk of"),
      numberInput({ ...bound("from"), min: 0, max: 100, "aria-label": t("Least risk of grade {0}", at + 1) }),
      "%",
      button(
        t("Remove"),
        change(() => grades.splice(at, 1)),
        { class: "link" },
      ),
    );
  }
  const show = () => fill(list, grades.map(line));
  show();
  function changes() {
    if (!work.get("grades")) return {};
    const named = new Map(grades.map(({ name, from }) => [name.trim(), fromPercent(from)]));
    if (named.size < grades.length) throw new Error(t("Two grades have the same name."));
    return { policy: { grades: Object.fromEntries(named) } };
  }
  const add = button(
    t("Add a grade"),
    change(() => grades.push({ name: "", from: "" })),
  );
  return {
    element: [hint(t("An answer gets the highest grade that its risk reaches.")), list, h("div", add)],
    changes,
  };
}
