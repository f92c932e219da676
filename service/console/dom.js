// Builds elements. A string always becomes a text node, so users' text is never markup.

/** `h("a.button", { href }, "text", child)`. The attributes may be left out. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);

/** Replaces an element's children. Null, undefined and false stand for no child. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (isGiven(child)) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

const isGiven = (value) => value != null && value !== false;

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) if (isGiven(value)) set(element, name, value);
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

function set(element, name, value) {
  if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else if (name === "style")
    Object.assign(element.style, value); // The page's policy forbids the attribute.
  else element.setAttribute(name, value === true ? "" : value);
}
