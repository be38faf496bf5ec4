// What the machine's plan says of its cores, links and frames. In the plan's units, a core is 1 wide.

const CORE_REACH = 0.58; // from its centre, in its widths and heights: the pointer may miss a core slightly
const LINK_REACH = 0.3; // in heights of a core
const MOST_NAMES = 3; // of the populations on a core, in a brief text

const allCores = plan ? [...plan.cores.keys()] : [];
const faultyCores = allCores.filter((core) => core in plan.faults);

function coresOf(population) {
  const { name } = populations[population];
  return allCores.filter((core) => plan.holds[core].some(([held]) => held === name));
}

// Leaves out those that the compiler added.
function populationsOn(core) {
  const numbers = plan.holds[core].map(([name]) => populationNumber.get(name));
  return numbers.filter((number) => number !== undefined);
}

function namesOn(core) {
  return [...new Set(plan.holds[core].map(([name]) => (populationNumber.has(name) ? name : "added neurons")))];
}

// What a core holds, in a few words.
function holdings(core) {
  const names = namesOn(core);
  const leftOut = names.length > MOST_NAMES ? ` and ${whole(names.length - MOST_NAMES)} more` : "";
  return plan.contents[core] ?? names.slice(0, MOST_NAMES).join(", ") + leftOut;
}

const countedLinks = (number) => `${whole(number)} ${plan.link_words[number === 1 ? 0 : 1]}`;

// The links that a core's spikes cross. Each is stored as the gap from the last.
function routeOf(core) {
  const links = [];
  let link = 0;
  for (const gap of plan.routes[core] ?? []) {
    link += gap;
    links.push(link);
  }
  return links;
}

const coresCrossing = (link) => allCores.filter((core) => routeOf(core).includes(link));

// Of a measure's capacity. Undefined for a core that has no value.
function shareOf(measure, core) {
  return core < measure.values.length ? measure.values[core] / measure.capacity : undefined;
}

const amountText = (measure, amount) => (measure.kind === "time" ? quantity(amount, "s") : whole(amount));

// A share means something only where there is a limit. Elsewhere the amount itself is given.
const levelText = (measure, share) =>
  measure.is_limit ? percent(share) : amountText(measure, share * measure.capacity);

// The box around some points. There can be too many to pass to Math.min at once.
function boxAround(points) {
  const box = { left: Infinity, right: -Infinity, top: Infinity, bottom: -Infinity };
  for (const [x, y] of points) {
    box.left = Math.min(box.left, x);
    box.right = Math.max(box.right, x);
    box.top = Math.min(box.top, y);
    box.bottom = Math.max(box.bottom, y);
  }
  return box;
}

const frameBoxes = (plan?.frames ?? []).map((frame) => boxAround(frame.corners));
const linkEnds = ([x0, y0, x1, y1]) => [
  [x0, y0],
  [x1, y1],
];
const isInBox = (box, [x, y]) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom;
const coresIn = (frame) => allCores.filter((core) => isInBox(frameBoxes[frame], plan.cores[core]));

// The box around the cores and links in use, with the frames that they touch.
function boxInUse() {
  const inUse = [...plan.cores, ...plan.links.filter((_, link) => plan.load[link]).flatMap(linkEnds)];
  const used = boxAround(inUse.length ? inUse : [[0, 0]]);
  const reach = plan.core_height;
  const touched = plan.frames.filter((frame, number) => {
    const box = frameBoxes[number];
    const isBeside = box.left > used.right + reach || box.right < used.left - reach;
    const isAboveOrBelow = box.top > used.bottom + reach || box.bottom < used.top - reach;
    return frame.weights || !(isBeside || isAboveOrBelow);
  });
  const margins = [
    [used.left - 1, used.top - reach],
    [used.right + 1, used.bottom + reach],
  ];
  return boxAround([...margins, ...touched.flatMap((frame) => frame.corners)]);
}

function isOnCore([x, y], [centreX, centreY]) {
  return Math.abs(centreX - x) < CORE_REACH && Math.abs(centreY - y) < plan.core_height * CORE_REACH;
}

function isOnLink([x, y], [x0, y0, x1, y1]) {
  const dx = x1 - x0;
  const dy = y1 - y0;
  const along = ((x - x0) * dx + (y - y0) * dy) / (dx ** 2 + dy ** 2); // to the nearest point on the line
  const distance = Math.hypot(x0 + along * dx - x, y0 + along * dy - y);
  return along >= 0 && along <= 1 && distance < LINK_REACH * plan.core_height;
}

// The choice that a point of the plan stands for.
function partAt(point) {
  const core = plan.cores.findIndex((centre) => isOnCore(point, centre));
  if (core >= 0) return { core };
  const link = plan.links.findIndex((ends) => isOnLink(point, ends));
  if (link >= 0) return { link };
  const frame = frameBoxes.findIndex((box) => isInBox(box, point));
  return frame >= 0 ? { frame } : {};
}

// The cores, links and points of the plan that a choice singles out. Null singles out nothing.
function singledOut({ population, core, link, frame }) {
  if (link !== undefined) return { cores: coresCrossing(link), links: [link], points: linkEnds(plan.links[link]) };
  if (frame !== undefined) return { cores: coresIn(frame), links: [], points: plan.frames[frame].corners };
  if (core === undefined && population === undefined) return null;
  const cores = core === undefined ? coresOf(population) : [core];
  return { cores, links: cores.flatMap(routeOf), points: cores.map((own) => plan.cores[own]) };
}
