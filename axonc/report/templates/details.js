// The details of the chosen population, core, link or chip.

const MOST_CORE_BUTTONS = 24; // the others are folded
const HEADER_HEIGHT = 60; // pixels
const suppliers = new Map(plan?.suppliers);

function populationButton(name, text) {
  const population = populationNumber.get(name);
  if (population === undefined) return text ?? "those that the compiler added";
  return linkButton(text ?? name, () => choose({ population }));
}

function coreButtons(cores) {
  const coreButton = (core) =>
    button(plan.names[core], () => choose({ core }), { class: core in plan.faults && "bad" });
  const buttons = make("div", { class: "buttons cores" });
  const listed = [buttons, inParts(buttons, cores, coreButton)];
  return cores.length > MOST_CORE_BUTTONS
    ? folded(`List the ${counted(cores.length, data.core_word)}`, listed)
    : listed;
}

// The lines of the model that declare these populations, and then those that connect them.
function linesBehind(numbers) {
  const declarations = numbers.map((number) => populations[number].line);
  const touching = edges.filter((edge) => numbers.some((number) => touches(edge, number)));
  return modelLines([...declarations, ...touching.flatMap((edge) => edge.lines)]);
}

function placement(name, cores) {
  if (!plan) return null;
  if (suppliers.has(name)) return `Its spikes come from ${suppliers.get(name)}.`;
  const links = new Set(cores.flatMap(routeOf)).size;
  return `It is on ${counted(cores.length, data.core_word)}, whose spikes cross ${countedLinks(links)}.`;
}

function connections(population) {
  const rows = edges
    .filter((edge) => touches(edge, population))
    .map(({ pre, post, synapses }) => [
      populationButton(populations[pre].name),
      populationButton(populations[post].name),
      synapses ? whole(synapses) : null,
    ]);
  return rows.length > 0 && [make("h3", {}, "Connections"), table(["from", "to", "synapses"], rows)];
}

function aboutPopulation(population) {
  const node = populations[population];
  const cores = coresOf(population);
  const faults = data.run?.populations.find(({ name }) => name === node.name)?.faults ?? [];
  return [
    make("h2", {}, node.name),
    make(
      "p",
      {},
      `${node.shape.map(whole).join(" × ")} ${node.source ? "sources" : "neurons"} (${node.model}). `,
      placement(node.name, cores),
    ),
    faults.map((fault) => make("p", { class: "fault" }, `Not faithful: '${node.name}' ${fault}`)),
    hasRaster(node.name) &&
      make(
        "p",
        {},
        linkButton("See its spikes", () => revealRaster(node.name)),
      ),
    coreButtons(cores),
    linesBehind([population]),
    connections(population),
  ];
}

function gauges(core, kind, title) {
  const measures = plan.measures.filter((measure) => measure.kind === kind && shareOf(measure, core) !== undefined);
  if (!measures.length) return [];
  if (kind === "resource") measures.sort((a, b) => shareOf(b, core) - shareOf(a, core));
  const highest = greatest(measures.map((measure) => greatest(measure.values))) || 1; // fills a bar that has no limit
  const rows = measures.map((measure) => {
    const share = shareOf(measure, core);
    const amounts = `${amountText(measure, measure.values[core])} of ${amountText(measure, measure.capacity)} `;
    const level = make("b", {}, levelText(measure, share));
    const value = make("span", {}, measure.is_limit && make("span", { class: "place" }, amounts), level);
    const filled = measure.is_limit ? share : measure.values[core] / highest;
    return make("div", { class: `gauge ${kind}` }, make("span", {}, measure.name), value, bar(filled));
  });
  return [make("h3", {}, title), rows, measures[0].basis && hint(measures[0].basis)];
}

function listings(core) {
  const command = () => make("code", {}, `axonc inspect BUILD --core "${plan.names[core]}" --rows 0`);
  if (!plan.tables[core]) {
    return hint("This page leaves out its tables. ", command(), " shows them, in a build with synapses.");
  }
  return plan.tables[core].map(({ title, columns, rows, length, code }) => {
    const isTable = columns.length > 0;
    return make(
      "details",
      { class: "listing" },
      make("summary", {}, title, isTable && make("span", { class: "hint" }, ` ${counted(length, "rows")}`)),
      isTable && table(columns, rows),
      length > rows.length && hint(`These are the first ${rows.length} rows. `, command(), " shows them all."),
      code !== null && codeBlock(code),
    );
  });
}

function contentsOf(core) {
  const held = plan.holds[core];
  if (core in plan.contents) return make("p", {}, "It holds ", populationButton(held[0][0], plan.contents[core]), ".");
  const parts = held.map(([name, neurons]) => [`${counted(neurons, "neurons")} of `, populationButton(name)]);
  if (parts.length > MOST_NAMES)
    return folded(
      `It holds ${counted(parts.length, "populations")}`,
      list(parts, (part) => part),
    );
  return make(
    "p",
    {},
    "It holds ",
    parts.map((part, index) => [index > 0 && ", ", part]),
    ".",
  );
}

function aboutCore(core) {
  const route = plan.routes[core];
  return [
    make("h2", {}, plan.names[core]),
    plan.places[core] && hint(`On ${plan.places[core]}.`),
    contentsOf(core),
    route && make("p", {}, `Its spikes cross ${countedLinks(route.length)}.`),
    core in plan.faults && make("p", { class: "fault" }, `It ${plan.faults[core].join(" and ")}.`),
    gauges(core, "time", "Time"),
    gauges(core, "resource", "Memory and tables, the fullest first"),
    make("h3", {}, "Decoded"),
    listings(core),
    linesBehind(populationsOn(core)),
  ];
}

function aboutLink(link) {
  const cores = coresCrossing(link);
  const hasAllRoutes = Object.keys(plan.routes).length === allCores.length;
  return [
    make("h2", {}, plan.link_names[link]),
    plan.full_links.includes(link) && make("p", { class: "fault" }, "It would lose spikes."),
    linkLoads(link).map((load) => make("p", {}, `${load}.`)),
    make(
      "p",
      {},
      `It carries the spikes of ${hasAllRoutes ? "" : "at least "}${counted(cores.length, data.core_word)}.`,
    ),
    coreButtons(cores),
  ];
}

function aboutFrame(frame) {
  const cores = coresIn(frame);
  return [
    make("h2", {}, plan.frames[frame].label),
    !plan.frames[frame].weights && make("p", {}, `The build uses ${counted(cores.length, data.core_word)} of it.`),
    coreButtons(cores),
  ];
}

function aboutChoice({ population, core, link, frame }) {
  if (core !== undefined) return aboutCore(core);
  if (population !== undefined) return aboutPopulation(population);
  if (link !== undefined) return aboutLink(link);
  if (frame !== undefined) return aboutFrame(frame);
  return null;
}

// Before any choice, the panel offers the core that leads each measure.
function placesToStart() {
  const rows = (plan?.measures ?? []).map((measure) => {
    const core = measure.values.indexOf(greatest(measure.values));
    const level = make("span", { class: "level" }, levelText(measure, shareOf(measure, core)));
    return tableRow([measure.name, linkButton(plan.names[core], () => choose({ core })), level]);
  });
  return [
    make("h2", {}, "Details"),
    hint(`Choose a population, a link or a ${noun(1, data.core_word)}, to see its load, its tables and its source.`),
    rows.length > 0 && [make("h3", {}, "The busiest and the fullest"), make("table", { class: "prose" }, rows)],
  ];
}

function showDetails() {
  const panel = byId("chosen");
  onChoice((choice) => {
    const details = aboutChoice(choice);
    const hadFocus = panel.contains(document.activeElement);
    const close = button("×", () => choose({}), { class: "close", "aria-label": "Close" });
    refill(panel, details ? [close, details] : placesToStart());
    panel.classList.toggle("empty", !details);
    panel.scrollTop = 0;
    if (details && panel.getBoundingClientRect().top < HEADER_HEIGHT) panel.scrollIntoView({ block: "nearest" });
    if (hadFocus) panel.focus({ preventScroll: true });
  });
  addEventListener("keydown", (event) => event.key === "Escape" && choose({}));
}
