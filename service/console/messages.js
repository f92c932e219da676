// The service's errors, warnings and remarks in the reader's language, from the catalogue that reports share.
//
// A code's `zh` texts take their facts from a message's own fields. A code with several causes also has
// `wordings`: the English of each, whose placeholders pick out the facts that only its `detail` holds.
// `phrases` does the same for sentences that have no code, and for parts of sentences.

import { language } from "./language.js";

const { codes, prefixes, phrases, names, options } = await (await fetch("console/messages.json")).json();

const PLACEHOLDER = /\{(\w*)(?::(\w+))?\}/g;
const CONTAINERS = ["params", "columns"];

const lookUp = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

export const titleOf = (code) => lookUp(codes, code)?.title?.[language];

/** Says a problem, a warning, anything else with a `detail`, or a bare sentence of the API. */
export function say(message) {
  if (typeof message === "string") return say({ detail: message });
  const { detail = message.message, code } = message;
  if (language !== "zh") return detail;
  const entry = lookUp(codes, code);
  if (!entry) return phrase(detail);
  return reworded(detail, { ...prefixes, ...entry.wordings }, message) ?? general(entry, message);
}

/** Uses the first text whose facts are all known. A cause that the catalogue lacks is quoted, never lost. */
function general({ zh, wordings }, message) {
  const facts = { ...message, ...message.facts };
  facts.feature ??= message.field;
  const isKnown = (text) => [...text.matchAll(PLACEHOLDER)].every(([, name]) => facts[name] != null);
  return filled(zh.find(isKnown) ?? zh.at(-1), facts) + (wordings ? `（${message.detail}）` : "");
}

function reworded(english, wordings, message) {
  for (const [wording, chinese] of Object.entries(wordings)) {
    const found = patternOf(wording).exec(english);
    if (found) return filled(chinese, found.groups, message);
  }
}

/** A wording gives a message's start. If it ends in a placeholder, that takes all the rest. */
function patternOf(wording) {
  const source = wording
    .replace(/[.*+?^$()|[\]\\]/g, "\\$&")
    .replace(PLACEHOLDER, (_, name) => (name ? `(?<${name}>.+?)` : ".*?"));
  return new RegExp(`^${source}${/\}\.?$/.test(wording) ? "$" : ""}`, "s");
}

const filled = (text, facts, message) =>
  text.replace(PLACEHOLDER, (_, name, way) =>
    way ? WAYS[way](facts[name], message) : [facts[name]].flat().join("、"),
  );

const name = (english) => lookUp(names, english) ?? english;

// A phrase may quote any error.
const EVERY_WORDING = Object.assign({}, ...Object.values(codes).map((entry) => entry.wordings), phrases);

const phrase = (english) => lookUp(names, english) ?? reworded(english, EVERY_WORDING) ?? english;

/** Turns a path such as `policy.rules.0.when` into the labels on the page. */
function option(path) {
  const steps = path.replaceAll("`", "").split(".");
  const label = (step, at) => {
    if (steps[at - 1] === "columns") return `\`${step}\``;
    return /^\d+$/.test(step) ? `第 ${Number(step) + 1} 项` : (lookUp(options, step) ?? `\`${step}\``);
  };
  const labels = steps.map(label);
  return `“${labels.slice(steps.length > 1 && CONTAINERS.includes(steps[0]) ? 1 : 0).join(" › ")}”`;
}

// How a text's `{fact:way}` is translated.
const WAYS = {
  name,
  option,
  phrase,
  choices: (english) => english.split(/, | or /).map(phrase).join("、"),
  message: (detail, message) => say({ ...message, detail }),
};
