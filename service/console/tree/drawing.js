// What a node and its branches look like.

import { h } from "../dom.js";
import { amount, count, DASH, percent } from "../format.js";
import { t } from "../language.js";
import { badge } from "../parts/layout.js";
import { decisionBadge } from "../terms.js";
import { BOX, GAP } from "./outline.js";

/** Gives the one statistic that a box shows for this kind of model: its name, its accessor and its format. */
export function measureOf({ classes }) {
  if (classes.length === 2)
    return { name: t("Bad rate"), of: (rows) => rows.bad_rate, format: percent, isClass: true };
  if (!classes.length) return { name: t("Mean"), of: (rows) => rows.mean, format: amount };
  const of = (rows, rule) => rows.class_shares?.[classes.indexOf(rule.prediction)];
  return { name: t("Share of the predicted class"), of, format: percent, isClass: true };
}

/** Half of all branches also take nulls, and a box has no room to name the input twice. */
function shortCondition({ rule: { condition, clauses, takes_missing }, parent }) {
  if (!parent) return t("All rows");
  if (!takes_missing || clauses.length === 1) return condition;
  return [clauses.slice(0, -1).join(" or "), " ", h("span.muted.unbroken", t("or missing"))];
}

/** Too few validation rows is no evidence against a rule, and a deep tree would be marked all over. */
const isDoubted = (rule) => rule.flags.some((flag) => flag !== "few_validation_rows");

/** `heat` is from 0 to 1. Beside an answer a leaf has no tag, since a rule or a warning may overrule it. */
export function box(node, measure, { isLit, isEdited, heat, isTagged }) {
  const { rule, children, parent, position } = node;
  const attributes = {
    id: `node-${rule.node}`,
    role: "treeitem",
    class: isLit && "lit",
    "data-node": rule.node,
    "aria-level": rule.depth + 1,
    "aria-posinset": position,
    "aria-setsize": parent?.children.length ?? 1,
    "aria-expanded": children.length > 0 && String(node.isOpen),
    "aria-description": isLit && t("On the record's path"),
    style: {
      left: `${node.x}px`,
      top: `${node.y}px`,
      width: `${BOX.width}px`,
      height: `${BOX.height}px`,
      backgroundColor: heat ? `color-mix(in srgb, var(--hot) ${Math.round(heat * 100)}%, var(--paper))` : "",
    },
  };
  return h(
    "div.node",
    attributes,
    h("span.id", `#${rule.node}`),
    h("div.condition", { title: parent && rule.condition }, isEdited && "✎ ", shortCondition(node)),
    h(
      "div.rates",
      h("strong", measure.format(measure.of(rule, rule))),
      rule.validation && h("span", `/ ${measure.format(measure.of(rule.validation, rule))}`),
      isDoubted(rule) && h("span.doubt", { title: t("It does not hold up in validation") }, "!"),
      h("span.rows", count(rule.samples)),
    ),
    children.length > 0 && h("span.toggle", { "aria-hidden": "true" }, node.isOpen ? DASH : "+"),
    !children.length && h("span.tag", rule.is_leaf ? isTagged && tag(rule, measure.isClass) : "…"),
  );
}

const tag = ({ decision, prediction }, isClass) =>
  decision ? decisionBadge(decision) : isClass && badge(String(prediction));

const middle = (node) => node.y + BOX.height / 2;
const fork = (node) => node.x + BOX.width + GAP.across * 0.6;

// These give SVG path data. However many children a node has, they share one trunk.
export const trunk = (node) =>
  `M${node.x + BOX.width} ${middle(node)}H${fork(node)}M${fork(node)} ${middle(node.children[0])}V${middle(node.children.at(-1))}`;

export const twig = (node) => `M${fork(node.parent)} ${middle(node)}H${node.x}`;

export const branch = (node) =>
  `M${node.parent.x + BOX.width} ${middle(node.parent)}H${fork(node.parent)}V${middle(node)}H${node.x}`;
