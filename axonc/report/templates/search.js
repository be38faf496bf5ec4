// Finds a population, a core, a chip or a link by name. Punctuation does not count, so 2,3,4 finds "core (2, 3, 4)".

const MOST_MATCHES = 8;

// A text's words and numbers, each between spaces.
const wordsOf = (text) => ` ${(text.toLowerCase().match(/\p{L}+|\d+/gu) ?? []).join(" ")} `;

// How well the wanted words match a name's, or 0. The last word may be unfinished, but a number must be whole.
function matchOf(wanted, words) {
  if (words === wanted) return 3;
  const start = words.indexOf(/\d $/.test(wanted) ? wanted : wanted.trimEnd());
  if (start < 0) return 0;
  const isAllButFirstWord = words.replace(/^ \S+/, "") === wanted;
  return isAllButFirstWord ? 2 : 1 / (1 + start);
}

function searchable() {
  const entries = populations.map((node, population) => ({
    name: node.name,
    note: node.model,
    choice: { population },
  }));
  for (const core of allCores) entries.push({ name: plan.names[core], note: holdings(core), choice: { core } });
  plan?.frames.forEach(({ label }, frame) => entries.push({ name: label, choice: { frame } }));
  plan?.link_names.forEach((name, link) => entries.push({ name, choice: { link } }));
  return entries.map((entry) => ({ ...entry, words: wordsOf(entry.name) }));
}

function bestMatches(entries, text) {
  const wanted = wordsOf(text);
  const score = (entry) => (entry.name === text ? Infinity : wanted.trim() && matchOf(wanted, entry.words));
  const scored = entries.map((entry) => ({ entry, score: score(entry) })).filter((match) => match.score);
  return scored.sort((a, b) => b.score - a.score).map((match) => match.entry);
}

function showSearch() {
  const input = byId("search");
  const listbox = byId("matches");
  input.placeholder = `Find ${plan?.names[0]?.replace(/ \(\D.*/, "") ?? "a population"}…`;
  let entries; // made at the first search
  let matches = [];
  let selected = 0;

  function setOpen(isOpen) {
    listbox.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  function open({ choice }) {
    setOpen(false);
    reveal(choice);
  }

  function option(entry, number) {
    const attributes = { id: `match${number}`, role: "option", "aria-selected": String(number === selected) };
    const note = entry.note && make("span", { class: "hint" }, ` ${entry.note}`);
    return make("li", { ...attributes, onclick: () => open(entry) }, entry.name, note);
  }

  function list() {
    const leftOut = matches.length - MOST_MATCHES;
    const remark = (text) => make("li", { class: "hint" }, text);
    refill(listbox, matches.slice(0, MOST_MATCHES).map(option));
    add(
      listbox,
      leftOut > 0 && remark(`and ${whole(leftOut)} more`),
      !matches.length && remark("Nothing has that name."),
    );
    input.setAttribute("aria-activedescendant", matches.length ? `match${selected}` : "");
    setOpen(input.value.trim() !== "");
  }

  input.addEventListener("input", () => {
    entries ??= searchable();
    matches = bestMatches(entries, input.value.trim());
    selected = 0;
    list();
  });
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      selected = clamp(selected + step, 0, Math.max(Math.min(matches.length, MOST_MATCHES) - 1, 0));
      list();
    } else if (event.key === "Enter" && matches.length) {
      open(matches[selected]);
    }
  });
  input.addEventListener("focus", () => input.select());
  input.addEventListener("blur", () => setOpen(false));
  listbox.addEventListener("mousedown", (event) => event.preventDefault()); // so that the list stays for the click
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    input.focus();
  });
}
