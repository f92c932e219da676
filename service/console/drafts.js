// Work that is not saved yet. Like the key, it lasts as long as the browser's tab, or until signing out.

import { caller } from "./api.js";

const drafts = new Map();

/** Gives the draft of that name, such as `draft("policy", card.model)`. Each key has drafts of its own. */
export function draft(...name) {
  const stored = `whytree.draft.${JSON.stringify([caller.id, ...name])}`;
  if (!drafts.has(stored)) drafts.set(stored, new Draft(stored));
  return drafts.get(stored);
}

class Draft {
  #stored;
  #values;
  #isDue = false;

  /** Called after every change. */
  onChange = () => {};

  constructor(stored) {
    this.#stored = stored;
    this.#values = new Map(JSON.parse(sessionStorage.getItem(stored)));
  }

  get isEmpty() {
    return this.#values.size === 0;
  }

  get(key, otherwise) {
    return this.#values.has(key) ? this.#values.get(key) : otherwise;
  }

  /** The value must be JSON. Undefined removes it. */
  set(key, value) {
    if (value === undefined) this.#values.delete(key);
    else this.#values.set(key, value);
    this.#store();
  }

  /** Puts what was typed earlier into a new control, and records what is typed from now on. */
  keep(key, control) {
    const property = control.type === "checkbox" ? "checked" : "value";
    const initial = control[property];
    const kept = this.get(key, initial);
    if (!control.options || [...control.options].some(({ value }) => value === kept))
      control[property] = kept;
    const record = () => this.set(key, control[property] === initial ? undefined : control[property]);
    for (const event of ["input", "change"]) control.addEventListener(event, record);
    return control;
  }

  /** Keeps every named control in the element, under its name. */
  keepAll(element) {
    for (const control of element.querySelectorAll("[name]")) this.keep(control.name, control);
    return element;
  }

  copyFrom(other) {
    this.#values = new Map([...this.#values, ...other.#values]);
    this.#store();
  }

  clear() {
    this.#values.clear();
    this.#store();
  }

  /** Changes that come together, such as to each of a thousand columns, are stored once. */
  #store() {
    if (!this.#isDue) queueMicrotask(() => this.#write());
    this.#isDue = true;
  }

  #write() {
    this.#isDue = false;
    try {
      if (this.isEmpty) sessionStorage.removeItem(this.#stored);
      else sessionStorage.setItem(this.#stored, JSON.stringify([...this.#values]));
    } catch {
      sessionStorage.removeItem(this.#stored); // The storage is full. The draft still lasts until a reload.
    }
    this.onChange();
  }
}
