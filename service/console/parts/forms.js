// Controls, and forms that show their own errors.

import { refresh } from "../address.js";
import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { problem } from "./notices.js";

let fields = 0;

export function field(label, control, remark) {
  control.id ||= `field-${fields++}`;
  if (remark) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const hint = remark && h("span.hint", { id: `${control.id}-hint` }, remark);
  return h("div.field", h("label", { for: control.id }, label), control, hint);
}

export const input = (attributes) => h("input", { autocomplete: "off", ...attributes });

export const numberInput = (attributes) => input({ type: "number", step: "any", ...attributes });

/** Gives what a number input holds, or null if it is blank. */
export const numberIn = (control) => (control.value === "" ? null : control.valueAsNumber);

export const fileInput = (label, attributes) =>
  h("input", { type: "file", required: true, "aria-label": label, ...attributes });

/** The first option of a list in which nothing is chosen for the reader. */
export const CHOOSE = ["", t("Choose…")];

/** `options` are pairs of a value and its text. */
export const select = (options, chosen, attributes = {}) =>
  h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

export const checkbox = (checked, attributes) => h("input", { type: "checkbox", checked, ...attributes });

/** A text input that offers values, and takes others too. Gives the input and its list. */
export function suggesting(values, attributes) {
  const list = h(
    "datalist",
    { id: `field-${fields++}` },
    values.map((value) => h("option", { value })),
  );
  return [input({ list: list.id, ...attributes }), list];
}

export const submit = (text, attributes = {}) => h("button.primary", attributes, text);

export const button = (text, onclick, attributes) =>
  h("button", { type: "button", onclick, ...attributes }, text);

/** `act` gets the values of the named controls. */
export function form(act, ...content) {
  const element = h("form.stack", content);
  element.addEventListener(
    "submit",
    guarded(element, () => act(Object.fromEntries(new FormData(element)))),
  );
  return element;
}

/** A button that calls the API. */
export function action(text, act, attributes) {
  const element = h("div.stack");
  element.prepend(button(text, guarded(element, act), attributes));
  return element;
}

/** A listener that never runs twice at once, and shows its error at the end of the element. */
function guarded(element, act) {
  const fault = element.appendChild(h("div"));
  return async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(fault);
    try {
      await act();
    } catch (error) {
      fill(fault, problem(error)).scrollIntoView({ block: "nearest" });
    }
    element.ariaBusy = null;
  };
}

/** While a draft holds anything, this says so, and offers to discard it. */
export function unsavedNote(work) {
  const discard = () => {
    work.clear();
    refresh();
  };
  const note = h("p.hint", t("Not saved yet."), " ", button(t("Discard"), discard, { class: "link" }));
  work.onChange = () => (note.hidden = work.isEmpty);
  work.onChange();
  return note;
}

/** Asks before an act that is hard to undo. The dialog stays open, with the error, if the act fails. */
export function confirmation(title, verb, act, ...content) {
  const buttons = h(
    "div.row.end",
    button(t("Cancel"), () => dialog.close()),
    submit(verb),
  );
  const confirmed = (values) => act(values).then(() => dialog.close());
  const attributes = { "aria-label": title, onclose: () => dialog.remove() };
  const dialog = h("dialog", attributes, form(confirmed, h("h2", title), content, buttons));
  document.body.append(dialog);
  dialog.showModal();
}

/** The two ends of a period, as days in the reader's own time zone. */
export const periodFields = ({ from, to }) => [
  field(t("From"), input({ type: "date", name: "from", value: from })),
  field(t("To"), input({ type: "date", name: "to", value: to })),
];

/** Converts a period's days to the API's bounds, of which `until` is exclusive. */
export const periodOf = ({ from, to }) => ({
  since: from && new Date(`${from}T00:00`).toISOString(),
  until: to && new Date(`${to}T24:00`).toISOString(),
});
