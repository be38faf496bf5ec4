// The generated code. This script comes last, and shows all the parts.

function showFiles() {
  if (!data.files.length) {
    add(byId("files"), hint(`This chip takes tables and no code. Choose one of its ${data.core_word} to see them.`));
    return;
  }
  const shown = make("div");
  const buttons = data.files.map(([name], index) => button(name, () => showFile(index)));
  add(byId("files"), make("div", { class: "buttons" }, buttons), shown);

  function showFile(chosen) {
    const [, textNumber] = data.files[chosen];
    buttons.forEach((own, index) => own.setAttribute("aria-pressed", index === chosen));
    refill(shown, codeBlock(textNumber));
  }
  const kernel = data.files.findIndex(([name]) => name.includes("kernel"));
  showFile(Math.max(kernel, 0));
}

document.title = byId("title").textContent = `${data.model} on ${data.target}`;
showDescription();
showGraph();
showMachine();
showCores();
showDetails();
showSearch();
showSpikes();
showFiles();
choose({});
document.body.dataset.ready = "true";
