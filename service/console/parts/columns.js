// Ticking some of a dataset's columns.

import { h } from "../dom.js";
import { checkbox } from "./forms.js";

export function columnChoice(label, columns, work, isTicked = () => false) {
  const boxes = columns.map((own) => [own.name, work.keep(`column ${own.name}`, checkbox(isTicked(own)))]);
  return {
    element: h(
      "fieldset.choices",
      h("legend", label),
      boxes.map(([name, box]) => h("label", box, " ", name)),
    ),
    names: () => boxes.filter(([, box]) => box.checked).map(([name]) => name),
  };
}
