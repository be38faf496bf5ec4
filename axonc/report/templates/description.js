// Shows the description that the terminal prints: see description/blocks.py. Here no list is cut short.

const LONGEST_PART_NAME = 80; // characters
const changeLines = new Map(data.change_lines);
const namedParts = new Map([
  ...(plan?.frames ?? []).map(({ label }, frame) => [label, { frame }]),
  ...(plan?.link_names ?? []).map((name, link) => [name, { link }]),
  ...(plan?.names ?? []).map((name, core) => [name, { core }]),
]);

// If a text opens with the name of a core, a link or a chip, that name leads to it.
function linked(text) {
  for (let length = Math.min(text.length, LONGEST_PART_NAME); length > 0; length--) {
    const name = text.slice(0, length);
    const endsWord = !/\w/.test(text.charAt(length));
    if (endsWord && namedParts.has(name))
      return [linkButton(name, () => reveal(namedParts.get(name))), text.slice(length)];
  }
  return text;
}

function withModelLine(text) {
  if (!changeLines.has(text)) return linked(text);
  const line = changeLines.get(text);
  const [place] = data.lines[line];
  const quoted = make("div", { hidden: "" }, modelLine(line));
  return [text, " ", linkButton(place, () => quoted.toggleAttribute("hidden")), quoted];
}

function list(entries, render) {
  const items = make("ul", { class: "items" });
  return [items, inParts(items, entries, (entry) => make("li", {}, render(entry)))];
}

function itemContent({ text, reasons, alike }) {
  return [
    withModelLine(text),
    reasons.length > 0 && list(reasons, (reason) => reason),
    alike.length > 0 && folded(`and ${whole(alike.length)} more like it`, scrolling(list(alike, withModelLine))),
  ];
}

function tableCell(column, row, text) {
  if (text === null) return null;
  const [name] = row;
  if (column === "where") return linked(text);
  if (column === "population" && populationNumber.has(name)) {
    return linkButton(name, () => reveal({ population: populationNumber.get(name) }));
  }
  if (column === "differs from step" && hasRaster(name)) return linkButton(text, () => revealRaster(name));
  return text;
}

function tableBlock({ columns, rows, bad_rows: badRows, meanings, shares }) {
  const head = make(
    "tr",
    {},
    columns.map((column) => make("th", { title: meanings[column] }, column)),
  );
  const body = make("tbody");
  const more = inParts(body, rows, (row, number) => {
    const cells = row.map((text, column) => tableCell(columns[column], row, text));
    if (shares.length) cells[1] = [bar(shares[number]), cells[1]];
    return tableRow(cells, { class: badRows.includes(number) && "bad" });
  });
  const terms = Object.entries(meanings).map(([term, meaning]) => [make("dt", {}, term), make("dd", {}, meaning)]);
  return [
    scrolling(make("table", {}, make("thead", {}, head), body), more),
    terms.length > 0 && folded("What the columns mean", make("dl", {}, terms)),
  ];
}

const BLOCKS = {
  Note: ({ text }) => hint(text),
  Verbatim: ({ text }) => make("pre", { class: "fault" }, text),
  Items: ({ items, tone }) => make("div", { class: tone === "bad" ? "fault" : tone }, list(items, itemContent)),
  Table: tableBlock,
  Figures: ({ rows }) =>
    make(
      "table",
      { class: "prose" },
      rows.map(([name, value]) => tableRow([name, linked(value)])),
    ),
};

function sectionContent({ sentence, blocks }) {
  return [sentence && make("p", {}, capitalised(sentence)), blocks.map((block) => BLOCKS[block.kind](block))];
}

function finding(section) {
  const badge = section.answer && make("span", { class: `badge ${section.tone}` }, section.answer);
  const hasFaultyCores = section.title === "Feasible" && faultyCores.length > 0;
  const toCores =
    hasFaultyCores && button(`List the ${counted(faultyCores.length, data.core_word)}`, revealFaultyCores);
  const content = make("div", {}, sectionContent(section), toCores);
  return make("div", { class: "finding", "data-title": section.title }, make("h3", {}, section.title, badge), content);
}

// The sections that have a card of their own, or share one. All others are findings, under the headline.
const OWN_CARDS = { Resources: "resources", "Changes to the model": "changes" };
const ON_COST = ["Modelled", "For each inference", "Estimated"];

function showDescription() {
  const { headline, tone, context, sections } = data.description;
  const findings = make("div", { id: "findings" });
  add(byId("summary"), make("h2", { id: "headline", class: tone }, headline), hint(context.join(" ")), findings);
  add(
    byId("cost"),
    hint(`From published figures, and not measured on a chip. The model's step is ${quantity(data.dt, "s")}.`),
  );
  for (const section of sections) {
    if (section.title in OWN_CARDS) {
      add(byId(OWN_CARDS[section.title]), make("h2", {}, section.title), sectionContent(section));
    } else if (ON_COST.includes(section.title)) {
      add(byId("cost"), make("h3", {}, section.title), sectionContent(section));
    } else {
      add(findings, finding(section));
    }
  }
}
