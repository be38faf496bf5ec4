// Moves and zooms a drawing by mouse, finger and keyboard. The machine and the raster both use it.

const LONGEST_CLICK = 5; // pixels; a pointer that moves further is dragging
const MOST_WHEEL_STEP = 40;
const WHEEL_PER_ZOOM = 120; // scrolling this far scales by e
const ZOOM_STEP = 1.6; // of a key or a button
const ARROW_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_KEYS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP };
const KEY_PIXELS = { plain: 40, withShift: 8 };

// `actions` has move(dx, dy), zoom(factor, [x, y]), fit(), point([x, y]) and pick([x, y]), all in the canvas's pixels.
function followGestures(canvas, actions) {
  const pointers = new Map(); // the place of each that is down
  let dragged = 0; // pixels, since the first went down
  const placeOf = (event) => [event.offsetX, event.offsetY];
  const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);

  canvas.addEventListener("pointerdown", (event) => {
    if (!pointers.size) dragged = 0;
    pointers.set(event.pointerId, placeOf(event));
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const now = placeOf(event);
    const before = pointers.get(event.pointerId);
    if (!before) return actions.point(now);
    pointers.set(event.pointerId, now);
    dragged += distance(before, now);
    const otherFinger = [...pointers.values()].find((place) => place !== now);
    if (otherFinger) actions.zoom(distance(now, otherFinger) / (distance(before, otherFinger) || 1), otherFinger);
    else actions.move(now[0] - before[0], now[1] - before[1]);
  });
  for (const name of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(name, (event) => pointers.delete(event.pointerId));
  }
  canvas.addEventListener("click", (event) => dragged < LONGEST_CLICK && actions.pick(placeOf(event)));
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const scrolled = clamp(event.deltaY, -MOST_WHEEL_STEP, MOST_WHEEL_STEP);
    actions.zoom(Math.exp(-scrolled / WHEEL_PER_ZOOM), placeOf(event));
  });

  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const middle = [canvas.clientWidth / 2, canvas.clientHeight / 2];
    const pixels = event.shiftKey ? KEY_PIXELS.withShift : KEY_PIXELS.plain;
    if (event.key in ARROW_KEYS) actions.move(...ARROW_KEYS[event.key].map((sign) => sign * pixels));
    else if (event.key in ZOOM_KEYS) actions.zoom(ZOOM_KEYS[event.key], middle);
    else if (event.key === "0") actions.fit();
    else if (event.key === "Enter") actions.pick(middle);
    else return;
    event.preventDefault();
    actions.point(middle);
  });
}

function zoomButtons(zoom, fit, fitTitle) {
  return make(
    "div",
    { class: "buttons at-end" },
    button("+", () => zoom(ZOOM_STEP), { "aria-label": "Zoom in" }),
    button("−", () => zoom(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
    button(fitTitle, fit),
  );
}
