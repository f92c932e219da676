// A tree's shape: which nodes are open, and where each visible one goes. It grows rightward, so labels have room.

export const BOX = { width: 176, height: 62 };
export const GAP = { across: 32, down: 12 };

const MARGIN = 16;
const TAG = 90; // room for a leaf's decision, to the right of its box
const FIRST_VIEW = { depth: 3, ends: 12 };

export class Outline {
  /** `rules` must be in depth-first order. */
  constructor(rules) {
    this.nodes = new Map();
    for (const rule of rules) {
      const node = { rule, parent: this.nodes.get(rule.parent), children: [], isOpen: false };
      node.position = node.parent?.children.push(node) ?? 1;
      this.nodes.set(rule.node, node);
    }
    this.root = this.nodes.get(rules[0].node);
  }

  openAll(isOpen) {
    for (const node of this.nodes.values()) node.isOpen = isOpen && node.children.length > 0;
  }

  /** Opens as many nodes as one screen holds, from the top down. */
  openTop() {
    this.openAll(false);
    let ends = 1;
    const queue = [this.root];
    for (const node of queue) {
      const fits = node.rule.depth < FIRST_VIEW.depth && ends + node.children.length - 1 <= FIRST_VIEW.ends;
      if (!node.children.length || (node.parent && !fits)) continue;
      node.isOpen = true;
      ends += node.children.length - 1;
      for (const child of node.children) queue.push(child);
    }
  }

  reveal(node) {
    for (let above = node.parent; above; above = above.parent) above.isOpen = true;
  }

  /** Lists the visible nodes, depth first, and places them. A subtree has a band to itself, so none overlap. */
  arrange() {
    this.visible = [];
    let [y, right] = [MARGIN, 0];
    for (const stack = [this.root]; stack.length;) {
      const node = stack.pop();
      this.visible.push(node);
      node.x = MARGIN + node.rule.depth * (BOX.width + GAP.across);
      right = Math.max(right, node.x + BOX.width + (node.rule.is_leaf ? TAG : GAP.across));
      if (node.isOpen) for (const child of node.children.toReversed()) stack.push(child);
      else [node.y, y] = [y, y + BOX.height + GAP.down];
    }
    for (const node of this.visible.toReversed()) {
      if (node.isOpen) node.y = (node.children[0].y + node.children.at(-1).y) / 2;
    }
    [this.width, this.height] = [right + MARGIN, y - GAP.down + MARGIN];
  }
}
