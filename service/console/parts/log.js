// Which recorded decisions a job reads.

import { draft } from "../drafts.js";
import { t } from "../language.js";
import { field, numberInput, periodFields, periodOf } from "./forms.js";

/** The days to maturity are the model's, on whichever page they were typed. */
export function logFields(card, work) {
  const days = numberInput({ name: "mature_days", min: 0, required: true });
  return [
    field(t("Days until an outcome is known"), draft("maturity", card.name).keep("days", days)),
    periodFields({}).map((day) => work.keepAll(day)),
  ];
}

export function logOptions(values) {
  const { since, until } = periodOf(values);
  return { mature_days: Number(values.mature_days), since: since || null, until: until || null };
}

export const maturityHint = () =>
  t(
    "A younger loan counts as having no outcome yet, since bad loans show sooner than good ones. 180 days is common.",
  );
