// Numbers formatted for people. An unknown one is a dash.

import { locale, t } from "./language.js";

export const DASH = "–";

function numbers(options) {
  const { format } = new Intl.NumberFormat(locale, options);
  return (value) => (value == null ? DASH : format(value));
}

const places = (count) => ({ minimumFractionDigits: count, maximumFractionDigits: count });
const significant = {
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
};

const signed = numbers({ ...places(2), signDisplay: "exceptZero" });

export const count = numbers({ maximumFractionDigits: 1 }); // C4.5 spreads a row over branches.
export const amount = numbers(significant);
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const signedAmount = numbers({
  ...significant,
  maximumSignificantDigits: 3,
  signDisplay: "exceptZero",
});
const [megabytes, gigabytes] = ["megabyte", "gigabyte"].map((unit) =>
  numbers({ style: "unit", unit, maximumSignificantDigits: 3 }),
);
export const bytes = (size) => (size < 1e9 ? megabytes(size / 1e6) : gigabytes(size / 1e9));
export const points = (share) => signed(share * 100);
export const score = numbers(places(3));
export const signedScore = numbers({ ...places(3), signDisplay: "exceptZero" });
export const times = (value) => (value == null ? DASH : `${value.toFixed(2)}×`);
export const percent = numbers({ style: "percent", ...places(1) });
export const finePercent = numbers({ style: "percent", ...places(2) });
export const plainPercent = numbers({ style: "percent", maximumFractionDigits: 10 });

/** These two drop the noise of binary fractions, so that 0.07 is typed as 7 and 7 is sent as 0.07. */
export const toPercent = (share) => Number((share * 100).toPrecision(15));
export const fromPercent = (typed) => Number((typed / 100).toPrecision(15));

const moments = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "short" });
export const moment = (text) => moments.format(new Date(text));

/** Formats a record's value, without rounding it. */
export function literal(value) {
  if (value == null) return t("(missing)");
  return typeof value === "object" ? JSON.stringify(value, null, " ").replace(/\n */g, " ") : String(value);
}

/** Names an input, or one of its items, as a condition does. */
export const inputName = ({ feature, item }) =>
  item == null ? feature : `${feature}[${JSON.stringify(item)}]`;
