// The page's data, and what all its parts use. The scripts are joined into one module, with this one first.
// Every name from the model reaches the page through `make`, as a text node.

const byId = (id) => document.getElementById(id);
const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

const packed = new Blob([fromBase64(byId("data").textContent)]);
const unpacked = packed.stream().pipeThrough(new DecompressionStream("gzip"));
const data = await new Response(unpacked).json();

const plan = data.machine;
const populations = data.graph.nodes;
const edges = data.graph.edges.map(([pre, post, synapses, sign, lines]) => ({ pre, post, synapses, sign, lines }));
const populationNumber = new Map(populations.map((node, number) => [node.name, number]));
const touches = (edge, population) => edge.pre === population || edge.post === population;

// Colours.

const POPULATION_COLOURS = [
  "#4c86c6",
  "#e0913a",
  "#58a667",
  "#c9605b",
  "#9273c0",
  "#4fb0b5",
  "#d17fb0",
  "#a7a442",
  "#8d6e5c",
  "#3f5fa8",
  "#e3c04a",
  "#2d7b50",
  "#a13a4c",
  "#7350ab",
  "#93c7ec",
  "#a9d18b",
];
const NEUTRAL = "#9aa4b2"; // of the populations that the compiler added

function colourOf(name) {
  if (!populationNumber.has(name)) return NEUTRAL;
  return POPULATION_COLOURS[populationNumber.get(name) % POPULATION_COLOURS.length];
}

// The style sheet's colours, which follow the reader's choice of a light or a dark screen.
const themeColours = new Map();
function themed(name) {
  if (!themeColours.has(name)) themeColours.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`));
  return themeColours.get(name).trim();
}

// Draws now, and again whenever the canvas changes its size or the screen its colours.
function keepDrawn(canvas, draw) {
  draw();
  new ResizeObserver(() => draw()).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    themeColours.clear();
    draw();
  });
}

// The reader's choice: {population: number}, {core: number}, {link: number}, {frame: number}, or {} for nothing.

const listeners = [];
const onChoice = (listener) => listeners.push(listener);
const choose = (choice) => listeners.forEach((listener) => listener(choice));

// For a choice that is made far from the machine.
function reveal(choice) {
  byId(plan ? "machine" : "network").scrollIntoView();
  choose(choice);
  byId("chosen").focus({ preventScroll: true });
}

// Numbers, as in description/numbers.py.

const PREFIXES = ["p", "n", "µ", "m", "", "k", "M", "G"];
const LEAST_POWER = -4; // of 1000, for the first prefix

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const significant = (value, digits) => Number(value.toPrecision(digits));
const whole = (value) => Math.round(value).toLocaleString("en");
const noun = (number, plural) => (number === 1 ? plural.replace(/s$/, "") : plural);
const counted = (number, plural) => `${whole(number)} ${noun(number, plural)}`;
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function percent(share) {
  const text = `${(100 * share).toFixed(1)}%`;
  if (text === "0.0%" && share > 0) return "<0.1%";
  if (text === "100.0%" && share !== 1) return share < 1 ? ">99.9%" : ">100%";
  return text;
}

function quantity(value, unit) {
  const rounded = significant(value, 3);
  const exactPower = rounded > 0 ? Math.floor(Math.log10(rounded) / 3) : 0;
  const power = clamp(exactPower, LEAST_POWER, LEAST_POWER + PREFIXES.length - 1);
  return `${significant(rounded / 1000 ** power, 3)} ${PREFIXES[power - LEAST_POWER]}${unit}`;
}

// Elements.

const ROWS_AT_A_TIME = 300;
const MOST_MODEL_LINES = 50;

// An attribute named "on..." is a listener. Children may come in arrays. Null, undefined or false stands for none.
function fill(element, attributes, children) {
  const isPresent = (value) => value !== null && value !== undefined && value !== false;
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const make = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const add = (element, ...children) => fill(element, {}, children);
const hint = (...text) => make("p", { class: "hint" }, ...text);
const button = (text, onclick, attributes = {}) => make("button", { type: "button", onclick, ...attributes }, text);
const linkButton = (text, onclick) => button(text, onclick, { class: "link" });
const swatch = (colour) => make("span", { class: "swatch", style: `background: ${colour}` });
const scrolling = (...children) => make("div", { class: "scroll", tabindex: 0 }, ...children);
const folded = (title, ...children) => make("details", { class: "aside" }, make("summary", {}, title), ...children);

function refill(element, ...children) {
  element.replaceChildren();
  return add(element, children);
}

// Fills a list or a table's body a part at a time, so that a long one does not hold up the page.
// Returns a button for the next part, which also presses itself when it is scrolled into view.
function inParts(parent, entries, render) {
  let shown = 0;
  const more = button("Show more", showPart);
  function showPart() {
    add(
      parent,
      entries.slice(shown, shown + ROWS_AT_A_TIME).map((entry, index) => render(entry, shown + index)),
    );
    shown += ROWS_AT_A_TIME;
    more.hidden = shown >= entries.length;
  }
  showPart();
  if (!more.hidden) new IntersectionObserver(([seen]) => seen.isIntersecting && showPart()).observe(more);
  return more;
}

const tableRow = (cells, attributes = {}) =>
  make(
    "tr",
    attributes,
    cells.map((cell) => make("td", {}, cell ?? "–")),
  );

function table(columns, rows, className) {
  const head =
    columns &&
    make(
      "thead",
      {},
      make(
        "tr",
        {},
        columns.map((column) => make("th", {}, column)),
      ),
    );
  const body = make("tbody");
  const more = inParts(body, rows, (row) => tableRow(row));
  return scrolling(make("table", { class: className }, head, body), more);
}

function bar(share) {
  const filled = make("span", { style: `width: ${100 * Math.min(share, 1)}%` });
  return make("span", { class: share > 1 ? "bar over" : "bar" }, filled);
}

// Pygments has escaped the text in this HTML.
function highlighted(tag, html) {
  const element = make(tag, { class: "code" });
  element.innerHTML = html;
  return element;
}

const codeBlock = (number) => fill(highlighted("pre", data.code[number]), { tabindex: 0 }, []);

function modelLine(number) {
  const [place, html] = data.lines[number];
  return make("div", { class: "line" }, make("span", { class: "place" }, place), highlighted("code", html));
}

function modelLines(numbers) {
  const distinct = [...new Set(numbers)].filter((number) => number !== null);
  if (!distinct.length) return [];
  const leftOut = distinct.length - MOST_MODEL_LINES;
  return [
    make("h3", {}, "In the model"),
    distinct.slice(0, MOST_MODEL_LINES).map(modelLine),
    leftOut > 0 && hint(`And ${counted(leftOut, "more lines")}.`),
  ];
}

const font = (pixels) => `${pixels}px system-ui, sans-serif`;

// A context whose units are CSS pixels, on a canvas that is as sharp as the screen.
function sharpContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = font(11);
  context.textBaseline = "middle";
  return context;
}
