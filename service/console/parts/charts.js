// Plots. Series differ in their dashes as well as their colour.

import { h, svg } from "../dom.js";
import { plainPercent } from "../format.js";

const MARGIN = { left: 62, right: 20, top: 22, bottom: 46 };

export const shareAxis = (title, most = 1) => ({ title, most, format: plainPercent });

/** An axis with a slot for each name. The middle of the first slot is at 0.5. */
export const namedAxis = (title, names) => ({ title, names });

/** Draws a plot whose axes include zero. `draw` maps the two scales to marks. `onPick` gets a click's x. */
export function plot({ label, x, y, width = 560, height = 320, onPick }, draw) {
  // A wide plot that was scaled down to a phone would have text too small to read.
  width = Math.min(width, Math.max(innerWidth - 50, 320));
  height = Math.min(height, width * 0.8);
  const [across, up] = [x.names ? [x.names.length] : ticks(x.most), ticks(y.most, y.least)];
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const toX = (value) => left + (value / across.at(-1)) * (right - left);
  const toY = (value) => bottom - ((value - up[0]) / (up.at(-1) - up[0])) * (bottom - top);
  function onclick({ clientX, clientY, currentTarget }) {
    const point = new DOMPoint(clientX, clientY).matrixTransform(currentTarget.getScreenCTM().inverse());
    onPick(((point.x - left) / (right - left)) * across.at(-1));
  }
  return svg(
    "svg.plot",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label, onclick: onPick && onclick },
    up.map((tick) => [
      svg("path.grid", { d: `M${left} ${toY(tick)}H${right}` }),
      svg("text.at-end", { x: left - 8, y: toY(tick) + 4 }, y.format(tick)),
    ]),
    (x.names ? spaced(x.names, right - left) : across.map((tick) => [tick, x.format(tick)])).map(
      ([at, text]) => svg("text", { x: toX(at), y: bottom + 18 }, text),
    ),
    svg("text.title", { x: (left + right) / 2, y: height - 6 }, x.title),
    svg("text.title", { transform: `translate(13 ${(top + bottom) / 2}) rotate(-90)` }, y.title),
    draw(marks(toX, toY, top)),
  );
}

function marks(toX, toY, top) {
  return {
    line: (kind, points) =>
      svg(`polyline.${kind}`, { points: points.map(([x, y]) => `${toX(x)},${toY(y)}`).join(" ") }),
    dot: (x, y, title, kind = "first") =>
      svg(`circle.dot.${kind}`, { cx: toX(x), cy: toY(y), r: 4.5 }, title && svg("title", title)),
    text: (x, y, text) => svg("text.remark", { x: toX(x) + 8, y: toY(y) + 4 }, text),
    bar(from, to, y, title, kind = "first") {
      const width = Math.max(toX(to) - toX(from) - 2, 1);
      return svg(
        `rect.bar.${kind}`,
        { x: toX(from) + 1, y: toY(y), width, height: toY(0) - toY(y) },
        svg("title", title),
      );
    },
    zone(kind, from, to, name) {
      const width = toX(to) - toX(from);
      return [
        svg(`rect.zone.${kind}`, { x: toX(from), y: top, width, height: toY(0) - top }),
        width > 44 && svg("text.title", { x: toX(from) + width / 2, y: top - 7 }, name),
      ];
    },
  };
}

/** Gives round tick values that span zero, `least` and `most`. */
function ticks(most, least = 0) {
  const span = most - least || 1;
  const unit = 10 ** Math.floor(Math.log10(span / 5));
  const step = unit * [1, 2, 5, 10].find((size) => size * unit >= (span / 5) * 0.999);
  const [first, last] = [Math.floor(least / step + 1e-9), Math.ceil((least + span) / step - 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
}

/** Gives the places and texts of as many names as fit side by side. */
function spaced(names, width) {
  const room = 8 * Math.max(...names.map((name) => name.length)) + 12;
  const every = Math.ceil((names.length * room) / width);
  return names.map((name, at) => [at + 0.5, name]).filter((_, at) => at % every === 0);
}

/** Draws a legend from pairs of a kind of line and its name. */
export const legend = (...series) =>
  h(
    "div.legend",
    series.filter(Boolean).map(([kind, name]) => h("span", swatch(kind), name)),
  );

const swatch = (kind) => svg("svg", { viewBox: "0 0 26 8" }, svg(`polyline.${kind}`, { points: "0,4 26,4" }));

/** Draws a bar from zero to `value`, in a track from `low` to `high`. */
export function meter(value, high, low = 0, kind = "first") {
  const at = (point) => ((point - low) / (high - low || 1)) * 100;
  const style = { left: `${at(Math.min(value, 0))}%`, width: `${Math.abs(at(value) - at(0))}%` };
  return h("span.meter", h(`span.${kind}`, { style }));
}

/** Draws pairs of a name and a value as labelled bars. */
export function bars(pairs, format, kindOf = () => "first") {
  const values = pairs.map(([, value]) => value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const row = ([name, value]) =>
    h(
      "li",
      h("span.name", { title: name }, name),
      meter(value, high, low, kindOf(value)),
      h("span.number", format(value)),
    );
  return h("ul.bars", pairs.map(row));
}
