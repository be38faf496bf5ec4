// The machine's card: the drawing, what it is coloured by, and its key.

const MOST_POPULATIONS_IN_KEY = 24;
const FLOOR_HELP =
  "Click to choose and drag to move. Pinch, or scroll with Ctrl held, to zoom. " +
  "With the keyboard, use the arrows, + and −, 0 to fit, and Enter to choose.";

function scaleKey(low, from, to, high) {
  const ramp = make("span", {
    class: "ramp",
    style: `background: linear-gradient(90deg, var(--${from}), var(--${to}))`,
  });
  return make("span", { class: "scale" }, low, ramp, high);
}

function populationKey() {
  const names = [...new Set(plan.holds.flat().map(([name]) => name))].filter((name) => populationNumber.has(name));
  const shown = names.slice(0, MOST_POPULATIONS_IN_KEY).map((name) => make("span", {}, swatch(colourOf(name)), name));
  const hasAdded = plan.holds.some((held) => held.some(([name]) => !populationNumber.has(name)));
  return [
    shown,
    names.length > shown.length && make("span", {}, `and ${whole(names.length - shown.length)} more`),
    hasAdded && make("span", {}, swatch(NEUTRAL), "added by the compiler"),
  ];
}

function measureKey(measure) {
  const { top, over } = rampEnds(measure);
  const late = measure.values.filter((value) => value > measure.capacity).length;
  const capacity = measure.is_limit && ` of ${amountText(measure, measure.capacity)}`;
  const scale = scaleKey("0", "low", "high", levelText(measure, top).replace("100.0%", "100%"));
  return [
    make("span", {}, `${capitalised(data.core_word)}: `, scale, capacity),
    over && make("span", {}, `${whole(late)} too slow: `, scaleKey("100%", "over", "far-over", percent(over))),
  ];
}

function linkKey() {
  if (!busiestLink) return [];
  const top = plan.link_shares ? percent(busiestLink) : whole(busiestLink);
  const unit = plan.link_shares ? "of their capacity, in the validated run" : plan.load_unit;
  return [
    make("span", {}, `${capitalised(plan.link_words[1])}: `, scaleKey("0", "quiet-link", "busy-link", top), ` ${unit}`),
    plan.full_links.length > 0 && make("span", {}, swatch("var(--red)"), "would lose spikes"),
  ];
}

function synapseAt(array, frame, [x, y]) {
  const { left, right, top, bottom } = frameBoxes[frame];
  const rows = array.weights.length / array.columns;
  const row = Math.min(Math.floor(((y - top) / (bottom - top)) * rows), rows - 1);
  const column = Math.min(Math.floor(((x - left) / (right - left)) * array.columns), array.columns - 1);
  return `row ${row}, column ${column}: weight ${array.weights[row * array.columns + column]}`;
}

function describePoint(view, point) {
  const { core, link, frame } = partAt(point);
  if (core !== undefined) {
    const share = view.measure && shareOf(view.measure, core);
    const value = share === undefined ? [] : [`${view.measure.name} ${levelText(view.measure, share)}`];
    return `${plan.names[core]}: ${[holdings(core), ...value, ...(plan.faults[core] ?? [])].join("; ")}`;
  }
  if (link !== undefined) return `${plan.link_names[link]}: ${linkLoads(link).join("; ")}`;
  if (frame === undefined) return "";
  const { label } = plan.frames[frame];
  return view.arrays[frame] ? `${label}, ${synapseAt(view.arrays[frame], frame, point)}` : label;
}

function linkLoads(link) {
  const loads = [`${whole(plan.load[link])} ${plan.load_unit}`];
  if (plan.link_shares) loads.unshift(`${percent(plan.link_shares[link])} of its capacity in the validated run`);
  return loads;
}

function showMachine() {
  if (!plan) {
    add(byId("machine"), hint("Compile without --map-only to see the machine."));
    return;
  }
  const view = new FloorView();
  const status = make("p", { id: "pointed", class: "status", "aria-live": "polite" });
  const legend = make("div", { id: "legend", class: "legend" });
  const basis = hint();

  const names = [...plan.measures.map((measure) => measure.name), "population"];
  const colouring = make(
    "select",
    { id: "colouring", onchange: recolour },
    names.map((name) => make("option", {}, name)),
  );
  if (plan.measures[0]?.kind !== "time") colouring.value = "population";
  function recolour() {
    view.measure = plan.measures[colouring.selectedIndex];
    const idle = plan.idle.length > 0 && make("span", {}, make("span", { class: "swatch hollow" }), "not used");
    refill(legend, view.measure ? measureKey(view.measure) : populationKey(), idle, linkKey());
    refill(basis, view.measure?.basis, " ", plan.key);
    view.drawSoon();
  }

  const zooming = zoomButtons(
    (factor) => view.zoom(factor),
    () => view.fit(),
    "Fit",
  );
  const controls = make("div", { class: "controls" }, make("label", {}, "Colour by ", colouring), zooming);
  add(byId("machine"), controls, view.canvas, status, legend, basis, hint(FLOOR_HELP));

  let isPicking = false; // what is chosen on the drawing is in view already
  followGestures(view.canvas, {
    move: (dx, dy) => view.move(dx, dy),
    zoom: (factor, place) => view.zoom(factor, place),
    fit: () => view.fit(),
    point(place) {
      status.textContent = describePoint(view, view.toPlan(...place));
      view.canvas.classList.toggle("pointing", status.textContent !== "");
    },
    pick(place) {
      isPicking = true;
      choose(partAt(view.toPlan(...place)));
      isPicking = false;
    },
  });
  for (const name of ["focus", "blur", "keydown"]) {
    view.canvas.addEventListener(name, () => {
      view.showsCrosshair = view.canvas.matches(":focus-visible");
      view.drawSoon();
    });
  }
  onChoice((choice) => {
    const singled = singledOut(choice);
    view.chosen = singled && { cores: new Set(singled.cores), links: new Set(singled.links) };
    if (singled && !isPicking) view.bringIntoView(singled.points);
    view.drawSoon();
  });
  recolour();
  keepDrawn(view.canvas, () => (view.isFitted ? view.fit() : view.draw()));
}
