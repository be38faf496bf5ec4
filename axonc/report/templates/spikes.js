// The spikes of two runs in one raster, which opens where they first part, and curves over the whole run.

const RUN_NAMES = { written: "as written", reference: "on the chip" };
const RUN_NAMES_IF_INEXACT = { reference: "in the reference interpreter", emulated: "in the emulator" };
const WINDOW_TITLES = {
  mismatch: "Where the emulator first differs",
  departure: "Where they first part",
  start: "The first spikes",
  end: "The end of the run",
};
const FEWEST_STEPS = 8; // in view
const FIRST_VIEW_SPIKES = 400; // a raster opens on about this many
const HEADROOM = 1.08; // above a curve

const excerpts = data.run?.excerpts ?? [];
const hasRaster = (name) => excerpts.some((excerpt) => excerpt.population === name);
const rasterChoice = make("select", { id: "raster-population" });

function revealRaster(name) {
  rasterChoice.selectedIndex = excerpts.findIndex((excerpt) => excerpt.population === name);
  rasterChoice.dispatchEvent(new Event("change"));
  byId("spikes").scrollIntoView();
}

// Each place with a spike in either run, with its count in both, in the order of the steps.
function pairedSpikes(first, second) {
  const places = new Map();
  [first, second].forEach(([steps, neurons], run) => {
    steps.forEach((step, spike) => {
      const key = `${step},${neurons[spike]}`;
      if (!places.has(key)) places.set(key, { step, neuron: neurons[spike], counts: [0, 0] });
      places.get(key).counts[run]++;
    });
  });
  return [...places.values()].sort((a, b) => a.step - b.step || a.neuron - b.neuron);
}

const differs = ({ counts: [first, second] }) => first !== second;

class RasterView {
  canvas = make("canvas", { id: "raster", tabindex: 0, role: "application", "aria-label": "The raster" });
  rates = make("canvas", { id: "rates", role: "img", "aria-label": "The mean rate over the whole run" });
  agreement = make("canvas", { id: "agreement", role: "img", "aria-label": "The spikes on the same step" });
  isShown = [true, true]; // each of the two runs

  open(excerpt, stretch) {
    this.excerpt = excerpt;
    this.stretch = stretch;
    this.names = stretch.around === "mismatch" && stretch.spikes.emulated ? RUN_NAMES_IF_INEXACT : RUN_NAMES;
    this.runs = Object.keys(this.names);
    this.spikes = pairedSpikes(...this.runs.map((run) => stretch.spikes[run]));
    this.differences = this.spikes.filter(differs);
    this.marked = ["mismatch", "departure"].includes(stretch.around) ? stretch : null;
    const [start, stop] = stretch.steps;
    this.length = 0;
    this.showAround(stretch.step, ((stop - start) * FIRST_VIEW_SPIKES) / (this.spikes.length || 1));
  }

  get xAxis() {
    const trial = data.run.trials > 1 ? ` of trial ${whole(this.stretch.trial)}` : "";
    return { range: [this.start - 0.5, this.start + this.length - 0.5], label: `step${trial}`, isWhole: true };
  }

  get yAxis() {
    return { range: this.stretch.neurons.map((neuron) => neuron - 0.5), label: "neuron", isWhole: true };
  }

  get scales() {
    return chartScales(this.canvas, this.xAxis, this.yAxis);
  }

  // The step is put at this share of the view's width, as far as the window's ends allow.
  showAround(step, length = this.length, share = 0.5) {
    const [start, stop] = this.stretch.steps;
    this.length = Math.min(Math.max(length, FEWEST_STEPS), stop - start);
    this.start = clamp(step - share * this.length, start, stop - this.length);
  }

  zoom(factor, step = this.marked?.step) {
    const isInView = step >= this.start - 0.5 && step <= this.start + this.length;
    const kept = isInView ? step : this.start + this.length / 2;
    this.showAround(kept, this.length / factor, (kept - this.start) / this.length);
  }

  // The nearest difference before or after the marked step, or the middle of the view.
  nextDifference(direction) {
    const from = this.marked?.step ?? this.start + this.length / 2;
    if (direction > 0) return this.differences.find(({ step }) => step > from);
    return this.differences.findLast(({ step }) => step < from);
  }

  get spikesInView() {
    const [low, high] = this.xAxis.range;
    return this.spikes.filter(({ step }) => step >= low && step < high);
  }

  // The first run has the upper half of a row, and the second the lower, so that neither hides the other.
  drawRaster() {
    const { context, pixelX, pixelY } = chart(this.canvas, this.xAxis, this.yAxis);
    const half = clamp(0.45 * (pixelY(0) - pixelY(1)), 3.5, 9);
    const width = clamp(0.7 * (pixelX(1) - pixelX(0)), 2.5, 5);
    const showsBoth = this.isShown.every(Boolean);
    const inView = this.spikesInView;
    // The differences are drawn last, so that a crowd of spikes that agree cannot cover them.
    for (const spike of [...inView.filter((own) => !differs(own)), ...inView.filter(differs)]) {
      ["written", "on-chip"].forEach((colour, run) => {
        if (!spike.counts[run] || !this.isShown[run]) return;
        context.fillStyle = themed(showsBoth && !differs(spike) ? "shared" : colour);
        context.fillRect(pixelX(spike.step) - width / 2, pixelY(spike.neuron) + (run - 1) * half, width, half);
      });
    }
    if (this.marked) {
      context.strokeStyle = themed("red");
      context.lineWidth = 2;
      context.beginPath();
      context.arc(pixelX(this.marked.step), pixelY(this.marked.neuron), half + 7, 0, 2 * Math.PI);
      context.stroke();
    }
  }

  get wholeRun() {
    return { range: [-0.5, data.run.steps - 0.5], label: "step", isWhole: true };
  }

  // A chart of the whole run, in which the raster's steps are shaded.
  overview(canvas, highest, label) {
    const drawn = chart(canvas, this.wholeRun, { range: [0, HEADROOM * highest], label });
    const [left, right] = this.xAxis.range.map(drawn.pixelX);
    drawn.context.fillStyle = themed("blue-wash");
    drawn.context.fillRect(left, 0, Math.max(right - left, 2), canvas.clientHeight);
    return drawn;
  }

  drawCurves() {
    const { rates, same_step: sameStep, bin_steps: binSteps } = this.excerpt;
    const [first, second] = this.runs.map((run) => rates[run]);
    const ofRates = this.overview(this.rates, greatest([...first, ...second]) || 1, "mean rate (Hz)");
    if (this.isShown[0]) drawCurve(ofRates, first, binSteps, "written", 3.5);
    if (this.isShown[1]) drawCurve(ofRates, second, binSteps, "on-chip", 1.5);
    const percentages = sameStep.map((share) => share && 100 * share);
    drawCurve(this.overview(this.agreement, 100, "on the same step (%)"), percentages, binSteps, "shared", 2);
  }
}

function rasterCaption(view) {
  const { excerpt, stretch } = view;
  const [low, high] = view.xAxis.range;
  const neurons = `neurons ${whole(stretch.neurons[0])} to ${whole(stretch.neurons[1] - 1)}`;
  const steps = `steps ${whole(Math.ceil(low) + 0)} to ${whole(Math.ceil(high) - 1)}`;
  const ofAll = excerpt.size ? ` of ${whole(excerpt.size)}` : "";
  const trial = data.run.trials > 1 ? ` of trial ${whole(stretch.trial)}` : "";
  const sentences = [`This excerpt shows ${neurons}${ofAll}, in ${steps}${trial}.`];

  const sum = (count) => view.spikesInView.reduce((total, { counts }) => total + count(...counts), 0);
  const spikes = sum((first, second) => first + second);
  const unmatched = sum((first, second) => Math.abs(first - second));
  sentences.push(
    spikes ? `Here ${percent(1 - unmatched / spikes)} of the spikes are on the same step.` : "It has no spikes.",
  );
  const overall = data.run.populations.find(({ name }) => name === excerpt.population)?.coincidence ?? null;
  if (view.names === RUN_NAMES && overall !== null)
    sentences.push(`Over all neurons and the whole run, ${percent(overall)} are.`);
  return sentences.join(" ");
}

function describeSpike(view, step, neuron) {
  const counts = view.spikes.find((spike) => spike.step === step && spike.neuron === neuron)?.counts ?? [0, 0];
  const inRuns = view.runs.map((run, number) => `${counted(counts[number], "spikes")} ${view.names[run]}`);
  return `neuron ${whole(neuron)} in step ${whole(step)} has ${inRuns.join(", and ")}.`;
}

function rasterKey(view, update) {
  const runs = view.runs.map((run, number) => {
    function onchange({ target }) {
      view.isShown[number] = target.checked;
      update();
    }
    const box = make("input", { type: "checkbox", checked: view.isShown[number] && "", onchange });
    const half = number ? "lower" : "upper";
    return make(
      "label",
      {},
      box,
      " ",
      swatch(`var(--${number ? "on-chip" : "written"})`),
      `${view.names[run]} (${half} half of a row)`,
    );
  });
  return [runs, make("span", {}, swatch("var(--shared)"), "the same in both")];
}

function showSpikes() {
  const section = byId("spikes");
  if (!excerpts.length) {
    const advice = ["Run ", make("code", {}, "axonc validate"), " on this build, and make the page again."];
    add(section, hint(data.run ? "The model has no neurons whose spikes could be compared." : advice));
    return;
  }
  const view = new RasterView();
  const windowButtons = make("div", { class: "buttons" });
  const key = make("div", { class: "legend" });
  const caption = make("p", { id: "excerpt" });
  const status = make("p", { id: "spike", class: "hint status", "aria-live": "polite" });
  const jumps = [-1, 1].map((direction) => {
    return button(direction > 0 ? "Next difference" : "Previous difference", () =>
      mark(view.nextDifference(direction)),
    );
  });

  function update() {
    view.drawRaster();
    view.drawCurves();
    caption.textContent = rasterCaption(view);
    status.textContent = view.marked ? `In the ring, ${describeSpike(view, view.marked.step, view.marked.neuron)}` : "";
    jumps.forEach((jump, number) => jump.toggleAttribute("disabled", !view.nextDifference(number ? 1 : -1)));
  }
  const updating =
    (change) =>
    (...given) => {
      change(...given);
      update();
    };
  const mark = updating((spike) => {
    view.marked = spike;
    view.showAround(spike.step);
  });
  const open = updating((excerpt, stretch) => {
    view.open(excerpt, stretch);
    excerpt.windows.forEach((own, number) =>
      windowButtons.children[number].setAttribute("aria-pressed", own === stretch),
    );
    refill(key, rasterKey(view, update));
  });
  function openPopulation() {
    const excerpt = excerpts[rasterChoice.selectedIndex];
    refill(
      windowButtons,
      excerpt.windows.map((stretch) => button(WINDOW_TITLES[stretch.around], () => open(excerpt, stretch))),
    );
    open(excerpt, excerpt.windows[0]);
  }

  const showAll = updating(() => view.showAround(0, Infinity));
  const placeAt = ([x, y]) => [Math.round(view.scales.valueX(x)) + 0, Math.round(view.scales.valueY(y)) + 0];
  function point(place) {
    const [step, neuron] = placeAt(place);
    const [[firstStep, lastStep], [firstNeuron, lastNeuron]] = [view.xAxis.range, view.yAxis.range];
    const isInside = step > firstStep && step < lastStep && neuron > firstNeuron && neuron < lastNeuron;
    if (isInside) status.textContent = capitalised(describeSpike(view, step, neuron));
  }
  followGestures(view.canvas, {
    move: updating((dx) =>
      view.showAround(view.start + view.scales.valueX(0) - view.scales.valueX(dx), view.length, 0),
    ),
    zoom: updating((factor, [x]) => view.zoom(factor, view.scales.valueX(x))),
    fit: showAll,
    point,
    pick: point,
  });
  for (const canvas of [view.rates, view.agreement]) {
    canvas.addEventListener("click", (event) => {
      const step = chartScales(canvas, view.wholeRun, view.yAxis).valueX(event.offsetX);
      const holdsStep = ({ steps: [start, stop] }) => step >= start && step < stop;
      const stretch = [view.stretch, ...view.excerpt.windows].find(holdsStep) ?? view.stretch;
      if (stretch !== view.stretch) open(view.excerpt, stretch);
      view.marked = null;
      view.showAround(step);
      update();
    });
  }

  fill(
    rasterChoice,
    { onchange: openPopulation },
    excerpts.map((excerpt) => make("option", {}, excerpt.population)),
  );
  const zooming = zoomButtons(
    updating((factor) => view.zoom(factor)),
    showAll,
    "All steps",
  );
  const population = make("label", {}, "Population ", rasterChoice);
  add(
    section,
    make("div", { class: "controls" }, population, windowButtons, make("div", { class: "buttons" }, jumps), zooming),
    [key, view.canvas, caption, status],
    make("h3", {}, "All neurons, over the whole run"),
    hint("The raster shows the shaded steps. Click a curve to move it."),
    make("div", { class: "charts" }, view.rates, view.agreement),
  );
  openPopulation();
  keepDrawn(view.canvas, update);
}
