// A tree to explore. Only the boxes in sight are in the document, so its size does not slow the page.

import { fill, h, svg } from "../dom.js";
import { t } from "../language.js";
import { button } from "../parts/forms.js";
import { hint } from "../parts/layout.js";
import { box, branch, measureOf, trunk, twig } from "./drawing.js";
import { steer } from "./gestures.js";
import { BOX, Outline } from "./outline.js";

const ZOOM = { least: 0.1, overview: 0.55, legible: 0.75, most: 1.5, step: 1.25 };
const OVERSCAN = 300;

export class TreeView {
  #boxes = new Map();
  #lit = new Set();
  #mostRisk;
  #zoom = 1;

  /** `onSelect` gets a node's rule. `edits` has the numbers of nodes to mark; `paths` are an answer's, to light. */
  constructor(rules, { onSelect = () => {}, edits = new Map(), paths }) {
    Object.assign(this, { onSelect, edits, outline: new Outline(rules.items), measure: measureOf(rules) });
    this.#mostRisk = paths ? 0 : rules.items.reduce((most, { risk }) => Math.max(most, risk ?? 0), 0);
    this.lines = svg("svg.branches", { "aria-hidden": "true" });
    this.layer = h("div");
    this.canvas = h("div.canvas", this.lines, this.layer);
    this.extent = h("div.extent", this.canvas);
    const attributes = { role: "tree", tabindex: 0, "aria-label": t("Tree"), onscroll: () => this.#paint() };
    this.port = h("div.port", attributes, this.extent);
    this.element = h("section.tree", this.#toolbar(), this.port, this.#key(rules.items[0]));
    steer(this);
    this.selected = this.outline.root;
    if (paths) this.#light(paths);
    else this.outline.openTop();
    this.redraw();
    this.#watchSize();
  }

  redraw() {
    this.outline.arrange();
    this.#boxes.clear();
    this.#scale(this.#zoom);
  }

  select(node) {
    this.selected = node;
    this.#scrollTo(node);
    this.onSelect(node.rule);
  }

  /** Unfolds the way to the node of that number, and selects it. */
  reveal(number) {
    const node = this.outline.nodes.get(number);
    this.outline.reveal(node);
    this.redraw();
    this.select(node);
  }

  /** The toggled node stays where it is on the screen, and the rest makes room. */
  toggle(node) {
    if (!node.children.length) return;
    const before = node.y;
    node.isOpen = !node.isOpen;
    this.redraw();
    this.port.scrollTop += (node.y - before) * this.#zoom;
    if (node.isOpen) this.#scrollTo({ x: node.children[0].x, y: node.y });
    this.select(node);
  }

  /** Zooms in on the selected node, if the view is too far out to read. */
  approach() {
    if (this.#zoom < ZOOM.overview) this.#frame(ZOOM.legible);
  }

  /** Zooms in or out by so many steps, about the middle of the view. */
  zoom(steps) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.port;
    const before = this.#zoom;
    this.#scale(before * ZOOM.step ** steps);
    const moved = (start, size) => ((start + size / 2) * this.#zoom) / before - size / 2;
    this.port.scrollTo(moved(scrollLeft, clientWidth), moved(scrollTop, clientHeight));
  }

  /** Everything off the paths stays folded. */
  #light(paths) {
    const nodesOf = ({ steps, leaf }) =>
      [...steps, leaf].flatMap(({ node }) => this.outline.nodes.get(node) ?? []);
    this.#lit = new Set(paths.flatMap(nodesOf));
    for (const node of this.#lit) this.outline.reveal(node);
    this.selected = nodesOf(paths[0]).at(-1);
    this.element.classList.add("short");
  }

  #toolbar() {
    const refold = (fold, leastZoom) => () => {
      fold();
      this.redraw();
      this.select(this.outline.visible.includes(this.selected) ? this.selected : this.outline.root);
      this.#frame(leastZoom);
    };
    this.level = h("span.level");
    return h(
      "div.row",
      button("−", () => this.zoom(-1), { "aria-label": t("Zoom out") }),
      this.level,
      button("+", () => this.zoom(1), { "aria-label": t("Zoom in") }),
      button(t("Fit"), () => this.#frame(ZOOM.least)),
      button(
        t("Expand all"),
        refold(() => this.outline.openAll(true), ZOOM.overview),
      ),
      button(
        t("Collapse"),
        refold(() => this.outline.openTop(), ZOOM.legible),
      ),
    );
  }

  #key(root) {
    const figures = root.validation
      ? t("{0} in training / validation, then training rows.", this.measure.name)
      : t("{0} in training, then training rows.", this.measure.name);
    const shading = this.#mostRisk > 0 && `${t("The darker a box, the higher its risk.")} `;
    return hint(figures, " ", shading, t("Arrow keys move and fold; + and − zoom."));
  }

  // The view has no size until it is in the document.
  #watchSize() {
    let isFramed = false;
    new ResizeObserver(() =>
      requestAnimationFrame(() => {
        if (isFramed) this.#paint();
        else this.#frame(ZOOM.legible);
        isFramed = true;
      }),
    ).observe(this.port);
  }

  /** Shows the whole tree if that zoom allows it, and otherwise what is around the selected node. */
  #frame(leastZoom) {
    const { port, outline, selected } = this;
    this.#scale(
      Math.max(leastZoom, Math.min(1, port.clientWidth / outline.width, port.clientHeight / outline.height)),
    );
    port.scrollTo(0, (selected.y + BOX.height / 2) * this.#zoom - port.clientHeight / 2);
    this.#scrollTo(selected);
  }

  #scale(zoom) {
    this.#zoom = Math.min(Math.max(zoom, ZOOM.least), ZOOM.most);
    const scaled = (size) => `${Math.floor(size * this.#zoom)}px`;
    Object.assign(this.extent.style, {
      width: scaled(this.outline.width),
      height: scaled(this.outline.height),
    });
    this.canvas.style.setProperty("--zoom", this.#zoom);
    this.level.textContent = `${Math.round(this.#zoom * 100)}%`;
    this.#paint();
  }

  #scrollTo({ x, y }) {
    const { port } = this;
    const nearest = (now, room, start, end) =>
      Math.min(Math.max(now, end * this.#zoom - room), start * this.#zoom);
    port.scrollTo(
      nearest(port.scrollLeft, port.clientWidth, x - 24, x + BOX.width + 100),
      nearest(port.scrollTop, port.clientHeight, y - 24, y + BOX.height + 24),
    );
    this.#paint();
  }

  #paint() {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.port;
    const spans = (start, size) => (first, last) =>
      last > start / this.#zoom - OVERSCAN && first < (start + size) / this.#zoom + OVERSCAN;
    const [across, down] = [spans(scrollLeft, clientWidth), spans(scrollTop, clientHeight)];
    const near = this.outline.visible.filter((node) => node === this.selected || across(node.x, node.x));
    const shown = near.filter((node) => node === this.selected || down(node.y, node.y));
    const forks = near.filter((node) => node.isOpen && down(node.children[0].y, node.children.at(-1).y));
    const lit = this.outline.visible.filter((node) => node.parent && this.#lit.has(node));
    fill(
      this.lines,
      svg("path", { d: [...forks.map(trunk), ...shown.filter((node) => node.parent).map(twig)].join("") }),
      svg("path.lit", { d: lit.map(branch).join("") }),
    );
    this.#place(shown);
  }

  /** Boxes that stay in sight are left alone, or a click or a screen reader would lose them. */
  #place(nodes) {
    const boxes = new Map(nodes.map((node) => [node, this.#boxes.get(node) ?? this.#box(node)]));
    const wanted = new Set(boxes.values());
    for (const element of [...this.layer.children]) if (!wanted.has(element)) element.remove();
    let next = this.layer.firstChild;
    for (const [node, element] of boxes) {
      element.ariaSelected = node === this.selected;
      if (element === next) next = next.nextSibling;
      else this.layer.insertBefore(element, next);
    }
    this.#boxes = boxes;
    this.port.setAttribute("aria-activedescendant", boxes.get(this.selected)?.id ?? "");
  }

  #box(node) {
    return box(node, this.measure, {
      isLit: this.#lit.has(node),
      isEdited: this.edits.has(node.rule.node),
      heat: this.#mostRisk && node.rule.risk / this.#mostRisk,
      isTagged: this.#lit.size === 0,
    });
  }
}
