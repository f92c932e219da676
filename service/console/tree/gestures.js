// What the keyboard and the pointer do to a tree view. The keys are those of any tree widget.

export function steer(view) {
  const { port } = view;
  port.addEventListener("keydown", (event) => press(view, event));
  port.addEventListener("click", (event) => click(view, event));
  port.addEventListener("wheel", (event) => pinch(view, event), { passive: false });
  port.addEventListener("pointermove", ({ buttons, pointerType, movementX, movementY, target }) => {
    const isDrag = buttons === 1 && pointerType === "mouse" && !target.closest(".node");
    if (isDrag) port.scrollBy(-movementX, -movementY);
  });
}

function press(view, event) {
  const {
    selected,
    outline: { visible },
  } = view;
  const moveTo = (node) => node && view.select(node);
  const act = {
    ArrowDown: () => moveTo(visible[visible.indexOf(selected) + 1]),
    ArrowUp: () => moveTo(visible[visible.indexOf(selected) - 1]),
    ArrowRight: () => (selected.isOpen ? moveTo(selected.children[0]) : view.toggle(selected)),
    ArrowLeft: () => (selected.isOpen ? view.toggle(selected) : moveTo(selected.parent)),
    Home: () => moveTo(visible[0]),
    End: () => moveTo(visible.at(-1)),
    Enter: () => view.toggle(selected),
    "+": () => view.zoom(1),
    "=": () => view.zoom(1),
    "-": () => view.zoom(-1),
  }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
}

function click(view, { target }) {
  const node = view.outline.nodes.get(Number(target.closest(".node")?.dataset.node));
  if (!node) return;
  if (target.matches(".toggle")) view.toggle(node);
  else view.select(node);
  view.approach();
}

/** A touchpad's pinch arrives as the wheel with Ctrl. */
function pinch(view, event) {
  if (!event.ctrlKey) return;
  event.preventDefault();
  view.zoom(-Math.max(-1, Math.min(1, event.deltaY / 40)));
}
