// Axes and curves on a canvas.

const CHART_MARGIN = { left: 52, top: 10, right: 14, bottom: 36 }; // pixels
const TICK_GAP = { x: 80, y: 30 }; // pixels, at least

// Round values in a range: multiples of 1, 2 or 5 times a power of ten, at least `leastGap` apart.
function ticks(low, high, leastGap) {
  const decade = 10 ** Math.floor(Math.log10(leastGap));
  const gap = [1, 2, 5, 10].map((factor) => factor * decade).find((candidate) => candidate >= leastGap);
  const values = [];
  for (let multiple = Math.ceil(low / gap); multiple <= Math.floor(high / gap); multiple++) {
    values.push(significant(multiple * gap, 12) + 0); // drops the rounding error of the product, and the sign of -0
  }
  return values;
}

// The maps between values and a canvas's pixels. An axis is {range, label, isWhole}.
function chartScales(canvas, xAxis, yAxis) {
  const { left, top } = CHART_MARGIN;
  const width = canvas.clientWidth - CHART_MARGIN.right - left;
  const height = canvas.clientHeight - CHART_MARGIN.bottom - top;
  const [x0, x1] = xAxis.range;
  const [y0, y1] = yAxis.range;
  return {
    area: [left, top, width, height],
    pixelX: (x) => left + ((x - x0) / (x1 - x0)) * width,
    pixelY: (y) => top + height - ((y - y0) / (y1 - y0)) * height,
    valueX: (pixel) => x0 + ((pixel - left) / width) * (x1 - x0),
    valueY: (pixel) => y0 + ((top + height - pixel) / height) * (y1 - y0),
  };
}

function axisTicks({ range: [low, high], isWhole }, pixels, gapPixels) {
  const leastGap = ((high - low) * gapPixels) / pixels;
  return ticks(low, high, isWhole ? Math.max(leastGap, 1) : leastGap);
}

// Draws the axes, and returns the scales with a context that is clipped to the plot.
function chart(canvas, xAxis, yAxis) {
  const context = sharpContext(canvas);
  const scales = chartScales(canvas, xAxis, yAxis);
  const [left, top, width, height] = scales.area;
  const bottom = top + height;
  const text = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });

  context.strokeStyle = themed("outline");
  context.strokeRect(...scales.area);
  context.fillStyle = themed("faint");
  context.textAlign = "center";
  axisTicks(xAxis, width, TICK_GAP.x).forEach((x) => context.fillText(text(x), scales.pixelX(x), bottom + 11));
  context.fillText(xAxis.label, left + width / 2, bottom + 27);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText(yAxis.label, -(top + height / 2), 7);
  context.restore();
  context.textAlign = "right";
  axisTicks(yAxis, height, TICK_GAP.y).forEach((y) => context.fillText(text(y), left - 5, scales.pixelY(y)));

  context.beginPath();
  context.rect(...scales.area);
  context.clip();
  return { context, ...scales };
}

// A value for each bin of steps. A bin without one is skipped.
function drawCurve({ context, pixelX, pixelY }, values, binSteps, colour, lineWidth) {
  context.strokeStyle = themed(colour);
  context.lineWidth = lineWidth;
  context.lineJoin = context.lineCap = "round";
  context.beginPath();
  values.forEach((value, bin) => {
    if (value !== null) context.lineTo(pixelX((bin + 0.5) * binSteps - 0.5), pixelY(value));
  });
  context.stroke();
}
