// Draws the machine on a canvas, at any place and scale.

const MOST_FITTED_SCALE = 36; // pixels for the width of a core
const MOST_SCALE = 90;
const LEAST_ZOOM = 0.25; // of the scale that fits
const SCALE_OF_A_CHOICE = 16; // a core that is chosen by name is shown at least this wide
const FIT_MARGIN = { x: 12, y: 20 }; // pixels
const LABEL_PIXELS = { least: 7, most: 12 };
const LEAST_ARROW = 9; // pixels; a shorter link gets no head
const DIMMED = 0.3; // the opacity of what a choice does not single out
const DARK_FILL = 140; // of 255; a core that is darker gets white text

// The red, green and blue of a colour such as "#f6d58e", and back.
const channels = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
const asHex = (parts) => `#${parts.map((part) => Math.round(part).toString(16).padStart(2, "0")).join("")}`;

function mix(from, to, share) {
  const end = channels(themed(to));
  return asHex(channels(themed(from)).map((start, channel) => start + (end[channel] - start) * clamp(share, 0, 1)));
}

function textColourOn(fill) {
  const [red, green, blue] = channels(fill);
  return 0.3 * red + 0.59 * green + 0.11 * blue < DARK_FILL ? "#ffffff" : "#10141a";
}

// The shares at the ends of a measure's ramps. Only a deadline has a second ramp, for the cores that are over it.
function rampEnds(measure) {
  const highest = greatest(measure.values) / measure.capacity;
  const hasDeadline = measure.kind === "time" && measure.is_limit;
  return { top: hasDeadline ? 1 : highest, over: hasDeadline && highest > 1 ? highest : null };
}

const linkValues = plan ? (plan.link_shares ?? plan.load) : [];
const busiestLink = greatest(linkValues);

const longestCoreLabel = String(Math.max(greatest(plan?.core_labels.length ? plan.core_labels : allCores), 10)).length;

const weightsOf = ([columns, encoded]) => ({ columns, weights: new Int8Array(fromBase64(encoded).buffer) });

// A pixel for each synapse: blue or red by its sign, and the more opaque the stronger it is.
function weightPicture({ columns, weights }) {
  const picture = make("canvas", { width: columns, height: weights.length / columns });
  const pixels = new ImageData(columns, picture.height);
  const strongest = greatest(weights.map(Math.abs)) || 1;
  const positive = channels(themed("written"));
  const negative = channels(themed("red"));
  weights.forEach((weight, pixel) => {
    if (!weight) return;
    const opacity = 110 + (145 * Math.abs(weight)) / strongest; // up to 255
    pixels.data.set([...(weight > 0 ? positive : negative), opacity], 4 * pixel);
  });
  picture.getContext("2d").putImageData(pixels, 0, 0);
  return picture;
}

class FloorView {
  canvas = make("canvas", { id: "floor", tabindex: 0, role: "application", "aria-label": "The machine" });
  scale = 1; // pixels for a unit of the plan
  fittedScale = 1;
  isFitted = true; // until the reader moves or zooms
  x = 0; // the pixel of the plan's origin
  y = 0;
  measure = undefined; // what colours the cores; without one, their populations do
  chosen = null; // the sets of cores and links that a choice singles out
  showsCrosshair = false;
  arrays = plan.frames.map((frame) => frame.weights && weightsOf(frame.weights));
  pictures = this.arrays.map((array) => array && weightPicture(array));
  isDrawDue = false;

  get middle() {
    return [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
  }

  toPixels(x, y) {
    return [this.x + x * this.scale, this.y + y * this.scale];
  }

  toPlan(x, y) {
    return [(x - this.x) / this.scale, (y - this.y) / this.scale];
  }

  // Whether a point of the plan is on the canvas, or within so many pixels of it.
  isInView(point, reach) {
    const [x, y] = this.toPixels(...point);
    return x > -reach && y > -reach && x < this.width + reach && y < this.height + reach;
  }

  // Moving.

  scaleThatFits({ left, right, top, bottom }) {
    const toFitWidth = (this.canvas.clientWidth - 2 * FIT_MARGIN.x) / (right - left);
    const toFitHeight = (this.canvas.clientHeight - 2 * FIT_MARGIN.y) / (bottom - top);
    return Math.min(toFitWidth, toFitHeight, MOST_FITTED_SCALE);
  }

  centreOn({ left, right, top, bottom }, scale) {
    const [middleX, middleY] = this.middle;
    this.scale = scale;
    this.x = middleX - (scale * (left + right)) / 2;
    this.y = middleY - (scale * (top + bottom)) / 2;
  }

  fit() {
    const box = boxInUse();
    if (this.arrays.some(Boolean)) {
      const labelRoom = 4 * plan.core_height; // for the names of the buses and the rows
      box.left -= labelRoom / 2;
      box.right += labelRoom;
    }
    this.fittedScale = this.scaleThatFits(box);
    this.centreOn(box, this.fittedScale);
    this.isFitted = true;
    this.draw();
  }

  // Moves and zooms only as far as it takes to make these points out.
  bringIntoView(points) {
    if (!points.length) return;
    const box = boxAround(points);
    const scale = Math.min(
      Math.max(this.scale, SCALE_OF_A_CHOICE / plan.core_height),
      Math.max(this.scaleThatFits(box), this.fittedScale),
    );
    const isSeen = points.every((point) => this.isInView(point, 0));
    if (isSeen && this.scale * plan.core_height >= SCALE_OF_A_CHOICE / 2) return;
    this.centreOn(box, scale);
    this.moved();
  }

  move(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.moved();
  }

  // Keeps the point at the pixel (x, y) in place.
  zoom(wanted, [x, y] = this.middle) {
    const factor = clamp(this.scale * wanted, LEAST_ZOOM * this.fittedScale, MOST_SCALE) / this.scale;
    this.x = x + (this.x - x) * factor;
    this.y = y + (this.y - y) * factor;
    this.scale *= factor;
    this.moved();
  }

  moved() {
    this.isFitted = false;
    this.drawSoon();
  }

  // Drawing.

  drawSoon() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.isDrawDue = false;
    this.width = this.canvas.clientWidth;
    this.height = this.canvas.clientHeight;
    // Until it is zoomed, a finger that slides over the machine scrolls the page.
    this.canvas.classList.toggle("zoomed", this.scale > this.fittedScale);
    const context = sharpContext(this.canvas);
    this.drawFrames(context);
    this.drawLinks(context);
    this.drawCores(context);
    this.drawLabels(context);
    if (this.showsCrosshair) this.drawCrosshair(context);
  }

  drawFrames(context) {
    context.strokeStyle = themed("outline");
    context.fillStyle = themed("card");
    context.imageSmoothingEnabled = this.scale < 4;
    plan.frames.forEach(({ corners }, frame) => {
      const points = corners.map((corner) => this.toPixels(...corner));
      context.beginPath();
      points.forEach((point) => context.lineTo(...point));
      context.closePath();
      context.fill();
      context.stroke();
      if (this.pictures[frame]) {
        const [[left, top], , [right, bottom]] = points;
        context.drawImage(this.pictures[frame], left, top, right - left, bottom - top);
      }
    });
  }

  linkColour(link) {
    if (plan.full_links.includes(link)) return themed("red");
    if (this.chosen?.links.has(link)) return themed("ink");
    return linkValues[link] ? mix("quiet-link", "busy-link", linkValues[link] / busiestLink) : themed("rule");
  }

  drawLinks(context) {
    const usedWidth = clamp(0.2 * this.scale * plan.core_height, 1.2, 4);
    plan.links.forEach((ends, link) => {
      const [tail, head] = linkEnds(ends).map((end) => this.toPixels(...end));
      const length = Math.hypot(head[0] - tail[0], head[1] - tail[1]);
      if (!this.isInView(ends.slice(0, 2), length)) return;
      const isChosen = this.chosen?.links.has(link);
      const width = linkValues[link] || isChosen ? usedWidth : 1;
      const headLength = plan.links_are_one_way && length > LEAST_ARROW ? Math.min(2 * width + 3, length / 2) : 0;
      context.save();
      context.globalAlpha = this.chosen && !isChosen ? DIMMED : 1;
      context.fillStyle = this.linkColour(link);
      context.translate(...head);
      context.rotate(Math.atan2(head[1] - tail[1], head[0] - tail[0]));
      context.fillRect(-length, -width / 2, length - headLength, width);
      context.beginPath();
      context.moveTo(0, 0);
      context.lineTo(-headLength, -headLength / 2);
      context.lineTo(-headLength, headLength / 2);
      context.fill();
      context.restore();
    });
  }

  // The rectangle of a core in pixels, or of its band between two shares of its height.
  rectangle([x, y], from = 0, to = 1) {
    const corner = this.toPixels(x - 0.5, y + (from - 0.5) * plan.core_height);
    return [...corner, this.scale, (to - from) * plan.core_height * this.scale];
  }

  // A core's bands from the top, each with a colour and a relative size.
  bands(core, ends) {
    if (!this.measure) return plan.holds[core].map(([name, neurons]) => ({ colour: colourOf(name), size: neurons }));
    const share = shareOf(this.measure, core);
    let colour = NEUTRAL;
    if (ends.over && share > 1) colour = mix("over", "far-over", (share - 1) / (ends.over - 1));
    else if (share !== undefined) colour = mix("low", "high", share / (ends.top || 1));
    return [{ colour, size: 1 }];
  }

  drawCores(context) {
    const reach = this.scale * plan.core_height;
    context.strokeStyle = themed("rule");
    context.beginPath();
    plan.idle.forEach((centre) => this.isInView(centre, reach) && context.rect(...this.rectangle(centre)));
    context.stroke();

    const isDimming = this.chosen && this.chosen.cores.size !== 1; // a single core gets an outline instead
    const ends = this.measure && rampEnds(this.measure);
    plan.cores.forEach((centre, core) => {
      if (!this.isInView(centre, reach)) return;
      context.globalAlpha = isDimming && !this.chosen.cores.has(core) ? DIMMED : 1;
      const bands = this.bands(core, ends);
      const total = bands.reduce((sum, band) => sum + band.size, 0);
      let from = 0;
      for (const { colour, size } of bands) {
        context.fillStyle = colour;
        context.fillRect(...this.rectangle(centre, from, from + size / total));
        from += size / total;
      }
      this.drawCoreLabel(context, core, bands[0]?.colour ?? NEUTRAL);
    });

    context.globalAlpha = 1;
    if (this.chosen?.cores.size === 1) {
      const [core] = this.chosen.cores;
      const [x, y, width, height] = this.rectangle(plan.cores[core]);
      for (const [colour, lineWidth] of [
        ["card", 6],
        ["ink", 2.5],
      ]) {
        context.strokeStyle = themed(colour);
        context.lineWidth = lineWidth;
        context.strokeRect(x - 3, y - 3, width + 6, height + 6);
      }
    }
  }

  drawCoreLabel(context, core, fill) {
    const text = String(plan.core_labels[core] ?? core);
    const pixels = Math.min((1.4 * this.scale) / longestCoreLabel, LABEL_PIXELS.most);
    if (pixels < LABEL_PIXELS.least) return;
    context.font = font(pixels);
    context.textAlign = "center";
    context.fillStyle = textColourOn(fill);
    context.fillText(text, ...this.toPixels(...plan.cores[core]));
  }

  // A frame's label goes where there is room: whole, or without its first word, as in "(4, 3)".
  drawFrameLabel(context, { label, corners }, frame) {
    const { left, right, top, bottom } = frameBoxes[frame];
    const isBox = corners.length === 4;
    const width = (right - left) * this.scale;
    const room = isBox ? width - 6 : 0.55 * width;
    context.font = font(clamp(width / 7, LABEL_PIXELS.least + 1, LABEL_PIXELS.most));
    const text = [label, label.replace(/^\S+ /, "")].find((form) => context.measureText(form).width < room);
    if (!text) return;
    context.textAlign = isBox ? "left" : "center";
    const [x, y] = this.toPixels(...corners[0]);
    if (this.arrays[frame]) {
      const isLower = frame % 2 === 1; // the circuits lie between two arrays, so the labels go outside
      context.fillText(text, x, isLower ? this.toPixels(left, bottom)[1] + 9 : y - 8);
    } else if (isBox) {
      const labelY = y + clamp(0.7 * this.scale - 6, 0, 10); // on the frame's edge, if there is no room inside
      context.strokeStyle = themed("card");
      context.lineWidth = 4;
      context.strokeText(text, x + 4, labelY);
      context.fillText(text, x + 4, labelY);
    } else {
      context.fillText(text, x, y + 0.17 * (bottom - top) * this.scale);
    }
  }

  drawLabels(context) {
    context.fillStyle = themed("faint");
    plan.frames.forEach((frame, number) => this.drawFrameLabel(context, frame, number));
    for (const [text, x, y, height, align, isUpright] of plan.labels) {
      const pixels = Math.min(height * this.scale, LABEL_PIXELS.most);
      if (pixels < LABEL_PIXELS.least || !this.isInView([x, y], this.width / 4)) continue;
      context.save();
      context.font = font(pixels);
      context.textAlign = align;
      context.translate(...this.toPixels(x, y));
      if (isUpright) context.rotate(-Math.PI / 2);
      context.fillText(text, 0, 0);
      context.restore();
    }
  }

  drawCrosshair(context) {
    const [x, y] = this.middle;
    context.fillStyle = themed("ink");
    context.fillRect(x - 12, y - 0.5, 24, 1);
    context.fillRect(x - 0.5, y - 12, 1, 24);
  }
}
