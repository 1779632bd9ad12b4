// Names from the model only ever become text nodes, never markup.
"use strict";
const engine = JSON.parse(document.getElementById("engine").textContent);
const steps = engine.steps.map((step, index) => ({ ...step, index, edges: [], marks: [] }));
const byId = (id) => document.getElementById(id);
const KINDS = ["conv", "matmul", "attention", "loop"];
const BOX = { width: 264, height: 46, across: 288, down: 66, margin: 14, characters: 37 };

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; ++unit) value /= base;
  return `${value.toFixed(value >= 100 ? 0 : 1)} ${units[unit]}`;
}
const timeText = (us) => scaled(us, 1000, ["µs", "ms", "s"]);
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const hueOf = (step) => (KINDS.includes(step.kind) ? step.kind : "other");
const largest = (items, measure) => items.reduce((most, item) => Math.max(most, measure(item)), 0);
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const shortened = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);
const totalUs = sum(steps, (step) => step.time_us);
const longestUs = largest(steps, (step) => Math.max(step.time_us, step.floor_us)) || 1;
const share = (us) => `${((100 * us) / (totalUs || 1)).toFixed(1)}%`;

function drawSummary() {
  document.title = byId("title").textContent = engine.file;
  const facts = {
    device: `${engine.device_name}, ${engine.precision}`,
    "a run": timeText(engine.median_ms * 1000),
    "roofline": timeText(sum(steps, (step) => step.floor_us)),
    steps: `${steps.length}, in ${engine.kernels} kernels`,
    weights: bytesText(engine.weight_bytes),
    activations: bytesText(engine.activation_bytes),
  };
  for (const [name, value] of Object.entries(facts))
    byId("summary").append(html("div", {}, html("dt", {}, name), html("dd", {}, value)));
  byId("legend").append(...[...new Set(steps.map(hueOf))].map((kind) => html("span", { class: kind }, kind)));
}

/** `height` and `floor` give a step's figures as shares of the full height. */
function drawChart(chart, kind, height, floor) {
  chart.setAttribute("viewBox", `0 0 ${Math.max(steps.length, 1)} 1`);
  const gap = steps.length < 300 ? 0.08 : 0;
  for (const step of steps) {
    const group = svg("g", { class: hueOf(step) }, svg("title", {}, `${step.index} ${step.kind} ${step.layers[0] ?? ""}`));
    const [x, width] = [step.index + gap, 1 - 2 * gap];
    group.append(svg("rect", { class: kind, x, y: 1 - height(step), width, height: height(step) }));
    if (floor) group.append(svg("path", { class: "floor", d: `M${x} ${1 - floor(step)}h${width}` }));
    chart.append(group);
    step.marks.push(group);
  }
  chart.append(svg("rect", { class: "cursor", x: -9, width: 1, height: 1 }));
  chart.addEventListener("click", (event) => {
    const area = chart.getBoundingClientRect();
    choose(steps[Math.floor(((event.clientX - area.left) / area.width) * steps.length)]);
  });
}

/** Each step goes one row below its last source, in the column nearest to its sources that no box or edge holds. */
function layOut() {
  for (const step of steps) step.lastRow = step.row = largest(step.sources, (source) => steps[source].row + 1);
  for (const step of steps)
    for (const source of step.sources) steps[source].lastRow = Math.max(steps[source].lastRow, step.row - 1);
  const busyUntil = [];
  for (const step of [...steps].sort((a, b) => a.row - b.row)) {
    const isFree = (column) => (busyUntil[column] ?? -1) < step.row;
    const under = step.sources.map((source) => steps[source].column).filter(isFree);
    step.column = under.length > 0 ? Math.min(...under) : 0;
    while (!isFree(step.column)) ++step.column;
    busyUntil[step.column] = step.lastRow;
    step.x = BOX.margin + step.column * BOX.across;
    step.y = BOX.margin + step.row * BOX.down;
  }
}

function drawStep(step) {
  const time = timeText(step.time_us);
  const name = (step.layers[0] ?? step.kind) + (step.layers.length > 1 ? ` +${step.layers.length - 1}` : "");
  const length = (us) => ((BOX.width - 16) * us) / longestUs;
  step.box = svg("g", { class: `step ${hueOf(step)}`, transform: `translate(${step.x} ${step.y})` },
    svg("rect", { class: "box", width: BOX.width, height: BOX.height, rx: 5 }),
    svg("text", { x: 8, y: 16 }, shortened(name, BOX.characters - time.length - 1)),
    svg("text", { x: BOX.width - 8, y: 16, "text-anchor": "end" }, time),
    svg("text", { class: "minor", x: 8, y: 31 }, `${step.tactic} ${step.outputs[0]}`.slice(0, BOX.characters)),
    svg("rect", { class: "time", x: 8, y: 38, height: 4, width: length(step.time_us) }),
    svg("path", { class: "floor", d: `M${8 + length(step.floor_us)} 36v8` }));
  step.box.addEventListener("click", () => choose(step, { scroll: false }));
  step.marks.push(step.box);
  byId("graph").append(step.box);
}

function drawGraph() {
  layOut();
  const graph = byId("graph");
  graph.setAttribute("width", largest(steps, (step) => step.x) + BOX.width + BOX.margin);
  graph.setAttribute("height", largest(steps, (step) => step.y) + BOX.height + BOX.margin);
  for (const step of steps) {
    for (const source of step.sources.map((index) => steps[index])) {
      const [from, to] = [source.x + BOX.width / 2, step.x + BOX.width / 2];
      const turn = step.y - (BOX.down - BOX.height);
      const edge = svg("path", { class: "edge", d: `M${from} ${source.y + BOX.height}V${turn}C${from} ${step.y} ${to} ${turn} ${to} ${step.y}` });
      graph.append(edge);
      step.edges.push(edge);
      source.edges.push(edge);
    }
  }
  steps.forEach(drawStep);
}

const row = (cells, attributes = {}) => html("tr", attributes, ...cells.map((cell) => html("td", {}, ...[cell].flat())));
const table = (rows) => html("table", {}, ...rows);

function link(step) {
  const button = html("button", {}, `step ${step.index}`);
  button.addEventListener("click", () => choose(step));
  return button;
}

function trialRows(step) {
  const hasWon = (trial) => trial.tactic === step.tactic && trial.config === step.config;
  const best = step.trials.find(hasWon)?.time_us;
  const verdict = (trial) => {
    if (trial.rejected) return trial.rejected;
    if (!trial.time_us) return hasWon(trial) ? "chosen by estimate" : "not timed: estimated to be far slower";
    return timeText(trial.time_us) + (hasWon(trial) || !best ? "" : `, ${(trial.time_us / best).toFixed(2)}× the winner`);
  };
  return [...step.trials]
    .sort((a, b) => (a.time_us ?? Number.MAX_VALUE) - (b.time_us ?? Number.MAX_VALUE))
    .map((trial) => row([trial.tactic, trial.config, verdict(trial)], hasWon(trial) ? { class: "winner" } : {}));
}

function showStep(step) {
  const trials = trialRows(step);
  byId("details").replaceChildren(
    html("h2", {}, `Step ${step.index}: ${step.kind}`),
    table([
      row(["time", `${timeText(step.time_us)}, ${share(step.time_us)} of all steps`]),
      row(["roofline", `${timeText(step.floor_us)}; it takes ${(step.time_us / step.floor_us).toFixed(2)}× that`]),
      row(["work", `${scaled(step.flops, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP"])}, ${bytesText(step.bytes)}`]),
      row(["tactic", `${step.tactic} ${step.config}`]),
      row(["precision", step.precision]),
      row(["layout", step.layout]),
      row(["inputs", step.inputs.join("  ")]),
      row(["outputs", step.outputs.join("  ")]),
      row(["reads from", step.sources.map((source) => link(steps[source]))]),
      row(["live memory", bytesText(step.live_bytes)]),
    ]),
    html("h3", {}, "Source layers"),
    html("div", { id: "layers" }, step.layers.join(", ") || "none: the compiler added this step"),
    html("h3", {}, "Tactics"),
    trials.length > 0 ? table(trials) : "Nothing was timed: there was one choice, or no time budget.",
  );
}

function showOverview() {
  const port = (role) => (tensor) => row([role, `${tensor.name}: ${tensor.dtype}[${tensor.shape}]`]);
  const slowest = [...steps].sort((a, b) => b.time_us - b.floor_us - (a.time_us - a.floor_us)).slice(0, 12);
  byId("details").replaceChildren(
    html("h2", {}, "Click a step for its layers and tactics"),
    table([...engine.inputs.map(port("input")), ...engine.outputs.map(port("output"))]),
    html("h3", {}, "Furthest from the roofline"),
    table(slowest.map((step) => row([link(step), step.layers[0] ?? step.kind, `${timeText(step.time_us)} against ${timeText(step.floor_us)}`]))),
  );
}

let chosen = null;
function choose(step, { scroll = true } = {}) {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const cursor of document.querySelectorAll(".cursor")) cursor.setAttribute("x", step?.index ?? -9);
  chosen = step;
  if (!step) return showOverview();
  for (const element of [step.box, ...step.edges]) element.classList.add("chosen");
  if (scroll) step.box.scrollIntoView({ block: "center", inline: "nearest" });
  showStep(step);
}

let matches = steps;
function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = steps.filter((step) => {
    step.words ??= [step.kind, step.tactic, step.precision, ...step.layers, ...step.outputs].join(" ").toLowerCase();
    const isMatch = words.every((word) => step.words.includes(word));
    for (const mark of step.marks) mark.classList.toggle("missed", !isMatch);
    return isMatch;
  });
  byId("found").textContent = words.length > 0 ? `${matches.length} found, ${share(sum(matches, (step) => step.time_us))} of the time` : "";
}

drawSummary();
byId("time-caption").textContent = `Time of each step, with a line at its roofline time (full height: ${timeText(longestUs)})`;
drawChart(byId("times"), "time", (step) => step.time_us / longestUs, (step) => step.floor_us / longestUs);
byId("memory-caption").textContent = `Activations live at each step (full height: ${bytesText(engine.peak_live_bytes)})`;
drawChart(byId("memory"), "live", (step) => step.live_bytes / (engine.peak_live_bytes || 1));
drawGraph();
showOverview();
byId("search").addEventListener("input", search);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "Enter" && event.target === byId("search"))
    choose(matches.find((step) => step.index > (chosen?.index ?? -1)) ?? matches[0]);
});
