// Special codes, as people type them.

import { fill, h } from "../dom.js";

const GROUPED = /^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$/;

/** Gives numbers, and as text whatever is no number, for the server to refuse. */
export function specialCodes(text, { low, high }) {
  function codesIn(word) {
    const whole = Number(word.replaceAll(",", ""));
    // -9,999 is one code. 998,999 is two, unless the column has such large values.
    const isOne = GROUPED.test(word) && (!/^-?\d{3}/.test(word) || (low <= whole && whole <= high));
    return isOne ? [whole] : word.split(",").filter(Boolean);
  }
  return text
    .split(/,?[\s;；，、]+/)
    .flatMap((word) => codesIn(word.normalize("NFKC").replace(/[−–—]/g, "-")))
    .map((code) => (Number.isFinite(+code) ? +code : code));
}

/** A comma may part two codes or a number's thousands, so this shows how a control's text was read. */
export function codesAsRead(control, profile) {
  const read = h("div.hint");
  const show = () =>
    fill(read, /[^\d\s.-]/.test(control.value) && specialCodes(control.value, profile).join(" | "));
  control.addEventListener("input", show);
  show();
  return read;
}
