// The list of all cores, which can be sorted by any column and filtered.

const onlyFaulty = make("input", { type: "checkbox" });

function revealFaultyCores() {
  onlyFaulty.checked = true;
  onlyFaulty.dispatchEvent(new Event("change"));
  byId("cores").scrollIntoView();
}

function measureColumn(measure) {
  function cell(core) {
    const share = shareOf(measure, core);
    if (share === undefined) return null;
    const title =
      measure.is_limit && `${amountText(measure, measure.values[core])} of ${amountText(measure, measure.capacity)}`;
    return make("span", { title, class: measure.is_limit && share > 1 && "bad" }, levelText(measure, share));
  }
  return {
    title: measure.name,
    cell,
    order: (a, b) => (measure.values[a] ?? -1) - (measure.values[b] ?? -1),
    isAmount: true,
  };
}

function coreColumns() {
  const { compare } = new Intl.Collator("en", { numeric: true });
  const textColumn = (title, text) => ({ title, cell: text, order: (a, b) => compare(text(a) ?? "", text(b) ?? "") });
  const name = textColumn(noun(1, data.core_word), (core) => plan.names[core]);
  const columns = [
    { ...name, cell: (core) => linkButton(plan.names[core], () => choose({ core })) },
    textColumn("holds", holdings),
  ];
  if (faultyCores.length) {
    columns.push({ ...textColumn("fault", (core) => plan.faults[core]?.join(" and ")), isAmount: true });
  }
  return [...columns, ...plan.measures.map(measureColumn)];
}

function showCores() {
  const section = byId("cores");
  const title = capitalised(data.core_word);
  const navigation = document.querySelector('nav [href="#cores"]');
  navigation.textContent = title;
  if (!plan) {
    section.hidden = navigation.hidden = true;
    return;
  }
  const columns = coreColumns();
  let sortedBy = columns.find((column) => column.title === plan.measures[0]?.name) ?? columns[0];
  let isDescending = Boolean(sortedBy.isAmount);
  let chosenCore;

  function sortBy(column) {
    isDescending = column === sortedBy ? !isDescending : Boolean(column.isAmount);
    sortedBy = column;
    update();
  }
  const headings = columns.map((column) =>
    make(
      "th",
      {},
      linkButton(column.title, () => sortBy(column)),
    ),
  );
  const body = make("tbody");
  const foot = make("div");
  const listed = scrolling(make("table", {}, make("thead", {}, make("tr", {}, headings)), body), foot);
  const filter = make("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter the list",
    oninput: update,
  });
  const count = make("span", { class: "hint", "aria-live": "polite" });
  onlyFaulty.addEventListener("change", update);

  function row(core) {
    const cells = columns.map((column) => column.cell(core));
    return tableRow(cells, { "data-core": core, class: core === chosenCore && "chosen" });
  }

  function update() {
    const wanted = wordsOf(filter.value);
    const textOf = (core) => [plan.names[core], plan.contents[core], plan.places[core], ...namesOn(core)].join(" ");
    const matches = (core) => !wanted.trim() || matchOf(wanted, wordsOf(textOf(core)));
    const cores = (onlyFaulty.checked ? faultyCores : allCores).filter(matches);
    cores.sort((a, b) => (isDescending ? sortedBy.order(b, a) : sortedBy.order(a, b)));
    headings.forEach((heading, number) => {
      heading.removeAttribute("aria-sort");
      if (columns[number] === sortedBy) heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    });
    refill(foot, inParts(refill(body), cores, row));
    listed.scrollTop = 0;
    count.textContent = `${whole(cores.length)} of ${counted(allCores.length, data.core_word)}`;
  }

  const faultSwitch = faultyCores.length > 0 && make("label", {}, onlyFaulty, " Only those with a fault");
  add(section, make("h2", {}, title), make("div", { class: "controls" }, filter, faultSwitch, count), listed);
  update();
  onChoice(({ core }) => {
    chosenCore = core;
    for (const line of body.rows) line.classList.toggle("chosen", line.dataset.core === String(core));
  });
}
