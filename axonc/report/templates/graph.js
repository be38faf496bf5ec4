// The network: a row for each depth, a ring for a loop of populations, and a grid of dots when there are very many.

const SIGN_COLOURS = ["var(--red)", "var(--shared)", "var(--written)"]; // of inhibitory, mixed and excitatory edges
const MOST_LABELLED = 40; // populations
const MOST_EDGES = 400; // with more, only those of the chosen population are drawn
const MOST_ACROSS = 4; // populations in a row
const LONGEST_NAME = 20;
const LONGEST_CAPTION = 24;
const SHRINKING = 0.75; // the drawing shrinks this far to fit, and beyond that it scrolls
const DOTS_GROWTH = 1.8; // a drawing of dots grows this far to fill its card
const BEND = 0.18; // of an edge, as a share of its length
const LABELLED_BOX = { width: 136, height: 36 };
const DOT = { width: 14, height: 14 };

// Distances between populations, in widths or heights of a box.
const GRID_PITCH = 1.7;
const COLUMN_PITCH = 1.35;
const ROW_PITCH = 1.4;
const DEPTH_PITCH = 2;
const RING_RADIUS_PER_BOX = 0.21;
const LEAST_RING_RADIUS = 0.9;
const RING_FLATNESS = 0.8; // its height over its width

const isLabelled = populations.length <= MOST_LABELLED;
const box = isLabelled ? LABELLED_BOX : DOT;

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function placeInGrid(number) {
  const across = Math.ceil(Math.sqrt(populations.length));
  const column = number % across;
  const row = Math.floor(number / across);
  return [column * GRID_PITCH * box.width, row * GRID_PITCH * box.height];
}

function placeInRing(index, count, top) {
  const radius = Math.max(count * RING_RADIUS_PER_BOX * box.width, LEAST_RING_RADIUS * box.width);
  const angle = (2 * Math.PI * index) / count;
  return [radius * Math.sin(angle), top + RING_FLATNESS * radius * (1 - Math.cos(angle))];
}

function placeInRows(index, count, top) {
  const across = Math.min(count, MOST_ACROSS);
  const fromMiddle = (index % across) - (across - 1) / 2;
  const row = Math.floor(index / across);
  return [fromMiddle * COLUMN_PITCH * box.width, top + row * ROW_PITCH * box.height];
}

// The centre of each population's box.
function layOut() {
  const numbers = [...populations.keys()];
  if (!isLabelled) return numbers.map(placeInGrid);
  const places = [];
  let top = 0;
  for (let depth = 0; populations.some((node) => node.depth === depth); depth++) {
    const members = numbers.filter((number) => populations[number].depth === depth);
    const joinsMembers = ({ pre, post }) => pre !== post && members.includes(pre) && members.includes(post);
    const isLoop = members.length > 2 && edges.some(joinsMembers);
    const place = isLoop ? placeInRing : placeInRows;
    members.forEach((number, index) => {
      places[number] = place(index, members.length, top);
    });
    const bottom = greatest(members.map((number) => places[number][1]));
    top = bottom + DEPTH_PITCH * box.height;
  }
  return places;
}

function edgePath([x0, y0], [x1, y1]) {
  const { width, height } = box;
  if (x0 === x1 && y0 === y1) {
    const right = x0 + width / 2;
    return `M${right},${y0 - height / 4} c${height},${-height / 2} ${height},${height} 2,${height / 2}`;
  }
  // A slight bend keeps apart the two directions, and clears the populations in between.
  const controlX = (x0 + x1) / 2 + (y1 - y0) * BEND;
  const controlY = (y0 + y1) / 2 - (x1 - x0) * BEND;
  // Where the line from a box's centre to the control point leaves the box.
  function border(x, y) {
    const toSide = (width / 2 + 2) / Math.abs(controlX - x);
    const toTop = (height / 2 + 2) / Math.abs(controlY - y);
    const reach = Math.min(toSide, toTop);
    return `${x + (controlX - x) * reach},${y + (controlY - y) * reach}`;
  }
  return `M${border(x0, y0)} Q${controlX},${controlY} ${border(x1, y1)}`;
}

function populationLabels(node, [x, y]) {
  const name = node.name.length > LONGEST_NAME ? `…${node.name.slice(1 - LONGEST_NAME)}` : node.name;
  const size = node.shape.reduce((a, b) => a * b, 1);
  const caption = `${whole(size)} ${node.model}`.slice(0, LONGEST_CAPTION);
  return [svg("text", { x, y: y - 2 }, name), svg("text", { x, y: y + 11, class: "size" }, caption)];
}

function populationBox(population, [x, y]) {
  const node = populations[population];
  const { width, height } = box;
  const colour = colourOf(node.name);
  const pick = () => choose({ population });
  function pickByKey(event) {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    pick();
  }
  const rectangle = svg("rect", {
    x: x - width / 2,
    y: y - height / 2,
    width,
    height,
    rx: node.source ? height / 2 : 4,
    stroke: colour,
    fill: `color-mix(in srgb, ${colour} ${isLabelled ? 18 : 80}%, var(--card))`,
  });
  return svg(
    "g",
    { class: "node", role: "button", tabindex: isLabelled && 0, onclick: pick, onkeydown: pickByKey },
    svg("title", {}, node.name),
    rectangle,
    isLabelled && populationLabels(node, [x, y]),
  );
}

function edgeOpacity(edge, chosen) {
  if (chosen === undefined) return 0.7;
  return touches(edge, chosen) ? 1 : 0.12;
}

function arrows(places, chosen) {
  const mostSynapses = greatest(edges.map((edge) => edge.synapses)) || 1;
  let shown = edges;
  if (edges.length > MOST_EDGES) shown = edges.filter((edge) => touches(edge, chosen)).slice(0, MOST_EDGES);
  return shown.map((edge) => {
    const colourNumber = edge.sign + 1;
    return svg("path", {
      d: edgePath(places[edge.pre], places[edge.post]),
      stroke: SIGN_COLOURS[colourNumber],
      "stroke-width": 0.8 + 1.6 * Math.sqrt(edge.synapses / mostSynapses),
      opacity: edgeOpacity(edge, chosen),
      "marker-end": `url(#head${colourNumber})`,
    });
  });
}

function arrowHead(colour, number) {
  const geometry = { markerUnits: "userSpaceOnUse", markerWidth: 8, markerHeight: 8, refX: 7, refY: 4, orient: "auto" };
  return svg("marker", { id: `head${number}`, ...geometry }, svg("path", { d: "M0,0.5 L8,4 L0,7.5z", fill: colour }));
}

// The start and the length of a range that is centred on these coordinates.
function centredRange(coordinates, margin) {
  const low = Math.min(...coordinates);
  const high = Math.max(...coordinates);
  const span = high - low + 2 * margin;
  return [(low + high - span) / 2, span];
}

function showGraph() {
  const places = layOut();
  const boxes = places.map((place, population) => populationBox(population, place));
  const arrowGroup = svg("g", { fill: "none" }, arrows(places));
  const heads = svg("defs", {}, SIGN_COLOURS.map(arrowHead));
  const [left, spanX] = centredRange(
    places.map(([x]) => x),
    box.width / 2 + 40,
  );
  const [top, spanY] = centredRange(
    places.map(([, y]) => y),
    box.height,
  );
  const style = `min-width: ${SHRINKING * spanX}px; max-width: ${(isLabelled ? 1 : DOTS_GROWTH) * spanX}px`;
  const drawing = svg("svg", { viewBox: `${left} ${top} ${spanX} ${spanY}`, style }, heads, arrowGroup, boxes);
  const signs = ["inhibits", "does both, or neither", "excites"];
  const key = signs.map((sign, number) => make("span", {}, swatch(SIGN_COLOURS[number]), sign)).reverse();
  const shapes = make(
    "span",
    { class: "hint" },
    "A rounded box is a source of spikes.",
    !isLabelled && " Choose one for its name.",
  );
  const frame = make("div", { id: "graph" }, drawing);
  add(byId("network"), make("div", { class: "legend" }, key, shapes), frame);
  frame.scrollLeft = (frame.scrollWidth - frame.clientWidth) / 2;

  onChoice(({ population, core }) => {
    const chosen = core === undefined ? [population] : populationsOn(core);
    boxes.forEach((element, number) => element.classList.toggle("chosen", chosen.includes(number)));
    arrowGroup.replaceChildren(...arrows(places, population));
  });
}
