"use strict";
// All data reaches the page through append() and setAttribute(), so none of it is ever read as markup.
// A "place" is a line of the user's source, as a position in report.places, or -1.
const report = JSON.parse(document.getElementById("data").textContent);
const state = { graph: 0, tab: "Graph", step: 1, place: null, changes: false, only: false };
const byId = (id) => document.getElementById(id);
const graph = () => report.graphs[state.graph];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child !== null && child !== false) node.append(child);
  return node;
}
const tag = (name, attributes, ...children) => filled(document.createElement(name), attributes, children);
const shape = (name, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
const fill = (id, ...children) => {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
};

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const placed = (place) => ({ "data-place": place < 0 ? null : place });
const uses = (step) => step.places.filter((place) => place === state.place).length;

function duration(seconds) {
  if (seconds === null) return "";
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

// The groups of each pattern are a comment, a literal and a keyword.
const SYNTAX = {
  python:
    /(#.*)|("[^"]*"|'[^']*'|\b\d[\w.]*)|(^\s*@[\w.]+|\b(?:def|return|if|elif|else|for|while|in|not|and|or|is|with|as|try|except|finally|raise|lambda|break|continue|None|True|False)\b)/g,
  mlir: /(\/\/.*)|(\b(?:tensor|memref|vector)<[^>]*>|\b[if]\d+\b|\bindex\b)|((?<![#!%@\w.])[a-z]+\.[a-z_.\d]+)/g,
  asm: /((?:# |\/\/).*|^\s+\.\w.*)|(^[.\w$]+:)|(^\s+[a-z][\w.]*)/g,
};

function coloured(text, syntax) {
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(SYNTAX[syntax])) {
    const kind = found[1] ? "comment" : found[2] ? "literal" : "keyword";
    parts.push(text.slice(end, found.index), tag("span", { class: kind }, found[0]));
    end = found.index + found[0].length;
  }
  return tag("span", {}, parts, text.slice(end));
}

const line = (attributes, label, text, syntax, ...first) =>
  tag("div", attributes, first, tag("i", {}, label), coloured(text, syntax));

const total = sum(report.costs.map((cost) => cost.seconds));
const percent = (seconds) => (seconds < 0.005 * total ? "<1%" : `${Math.round((100 * seconds) / total)}%`);
const lineShare = (seconds) =>
  seconds ? tag("b", { style: `--share:${(100 * seconds) / total}%`, title: duration(seconds) }, percent(seconds)) : tag("b", {});

function showSource() {
  const keys = new Map(report.places.map((place, key) => [JSON.stringify(place), key]));
  const compiled = new Set(report.graphs.flatMap((each) => each.steps[0].places));
  const note = ({ kind, reason, hint }) =>
    tag("div", { class: `note ${kind}` }, tag("b", {}, kind === "break" ? "Graph break: " : "Fallback: "), reason,
      tag("span", {}, `Hint: ${hint}`));
  const sourceLine = (file, number, text) => {
    const place = keys.get(JSON.stringify([file, number])) ?? -1;
    const findings = report.findings.filter((finding) => finding.place === place);
    const hasOps = place >= 0 && compiled.has(place);
    const mark = findings[0]?.kind ?? (hasOps ? "compiled" : "");
    const clickable = hasOps ? { ...placed(place), tabindex: 0, role: "button" } : {};
    const share = total > 0 && lineShare(report.lineSeconds[place]);
    return [line({ class: `line ${mark}`, ...clickable }, String(number), text, "python", share), findings.map(note)];
  };
  const excerpt = ({ file, first, lines }) => [
    tag("div", { class: "file" }, `${file}:${first}`),
    lines.map((text, offset) => sourceLine(file, first + offset, text)),
  ];
  const warnings = report.warnings.map((text) => tag("div", { class: "note warning break" }, text));
  fill("excerpts", warnings, report.excerpts.map(excerpt));
}

function showCounts() {
  const chip = (count, noun, mark) => tag("span", { class: `chip ${count ? mark : ""}` }, counted(count, noun));
  const found = (kind) => report.findings.filter((finding) => finding.kind === kind).length;
  fill(
    "counts",
    chip(report.graphCount, "graph", "compiled"),
    chip(sum(report.graphs.map((each) => each.kernels.length)), "kernel", "compiled"),
    chip(found("fallback"), "fallback", "fallback"),
    chip(found("break"), "graph break", "break"),
    report.graphCount > report.graphs.length &&
      tag("span", { class: "chip" }, `only the first ${report.graphs.length} graphs are shown`),
  );
}

function edge(from, to) {
  const [x1, y1, x2, y2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y];
  // An edge that skips rows bows aside, to show from behind the ops between its ends.
  const bow = y2 - y1 > 70 && Math.abs(x2 - x1) < 40 ? Math.min(110, 60 + (y2 - y1) / 8) : 0;
  const pull = Math.max(12, Math.abs(y2 - y1) / (bow ? 6 : 2));
  const d = `M${x1},${y1} C${x1 + bow},${y1 + pull} ${x2 + bow},${y2 - pull} ${x2},${y2}`;
  return shape("path", { class: "edge", d, "marker-end": "url(#arrow)" });
}

function graphView() {
  const { picture, kernels } = graph();
  const outline = ({ x, y, width, height }) => shape("rect", { x, y, width, height });
  const title = (box) => {
    const { kind, seconds, runs } = kernels[box.kernel];
    const text = [`Kernel ${box.kernel + 1}`, kind, runs > 1 && `${runs}×`, duration(seconds)].filter(Boolean).join(" · ");
    return shape("g", { class: "frame" }, shape("text", { x: box.x + 10, y: box.y + 17 }, text));
  };
  const node = (box) => {
    const kind = { argument: "end", "func.return": "end", "func.call": "fallback" }[box.name] ?? "";
    const x = box.x + box.width / 2;
    return shape("g", { class: `node ${kind}`, ...placed(box.place) }, outline(box),
      shape("text", { x, y: box.y + (box.type ? 16 : 23) }, box.label),
      shape("text", { x, y: box.y + 30, class: "type" }, box.type));
  };
  const arrow = { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" };
  // A wide picture shrinks to fit, for as long as it can be read.
  const width = picture.width + 60;
  const size = { viewBox: `0 0 ${width} ${picture.height}`, style: `width:clamp(${0.65 * width}px, 100%, ${width}px)` };
  return [
    picture.omitted > 0 && tag("p", { class: "padded" }, `The last ${counted(picture.omitted, "op")} are not drawn.`),
    shape("svg", { ...size, role: "img", "aria-label": "The graph's ops" },
      shape("marker", arrow, shape("path", { d: "M0,0 L6,3 L0,6 z" })),
      shape("g", { transform: "translate(20)" },
        picture.frames.map((box) => shape("g", { class: "frame" }, outline(box))),
        picture.nodes.map((box) => box.operands.map((source) => edge(picture.nodes[source], box))),
        picture.frames.map(title),
        picture.nodes.map(node))),
  ];
}

function listing(step, before) {
  const rows = step.lines.map((text, k) => ({ text, place: step.places[k], label: String(k + 1), change: "" }));
  for (const [from, to, start, stop] of state.changes && step.changes ? [...step.changes].reverse() : []) {
    for (const row of rows.slice(start, stop)) Object.assign(row, { label: "+", change: "added" });
    const removed = (text, k) => ({ text, place: before.places[from + k], label: "−", change: "removed" });
    rows.splice(start, 0, ...before.lines.slice(from, to).map(removed));
  }
  const shown = rows.filter((row) => !state.only || state.place === null || row.place === state.place);
  const syntax = step.stage === "asm" ? "asm" : "mlir";
  const left = step.length - step.lines.length;
  return tag("div", { class: "listing" }, tag("div", {},
    shown.map((row) => line({ class: `line ${row.change}`, ...placed(row.place) }, row.label, row.text, syntax)),
    left > 0 && tag("p", { class: "padded" }, `${counted(left, "more line")} are left out.`)));
}

function passesView() {
  const { steps } = graph();
  const step = steps[state.step];
  const isIdle = (each) => each.changes?.length === 0 && each.ops.length === 0;
  const entry = (each, k) => [
    each.stage !== steps[k - 1]?.stage && tag("h3", {}, each.stage),
    tag("button", { class: isIdle(each) ? "idle" : "", "aria-current": k === state.step, onclick: () => go({ step: k }) },
      each.name, tag("small", {}, duration(each.seconds))),
  ];
  const toggle = (name, label) => {
    const onchange = () => go({ [name]: !state[name] });
    return tag("label", {}, tag("input", { type: "checkbox", id: name, checked: state[name] ? "" : null, onchange }), label);
  };
  const delta = ([name, count]) =>
    tag("span", { class: `chip ${count > 0 ? "compiled" : "break"}` }, `${count > 0 ? "+" : "−"}${Math.abs(count)} ${name}`);
  const about = tag("div", { class: "about" },
    tag("p", {}, step.summary, isIdle(step) && " It changed nothing here."),
    tag("div", {}, step.ops.map(delta)),
    step.changes !== null && toggle("changes", "Mark what changed"),
    state.place !== null && toggle("only", "Only the chosen line"));
  return tag("div", { class: "passes" }, tag("nav", { class: "rail" }, steps.map(entry)),
    tag("div", { class: "step" }, about, listing(step, steps[state.step - 1])));
}

function timeTable(id, heading, rows) {
  const most = Math.max(...rows.map((row) => row.seconds ?? 0)) || 1;
  const row = ({ cells, seconds, places = [], kind = "" }) =>
    tag("tr", { class: places.includes(state.place) ? "lit" : "" }, cells.map((cell) => tag("td", {}, cell)),
      tag("td", { class: "number" }, duration(seconds)),
      tag("td", { class: `share ${kind}` }, tag("div", { style: `width:${(100 * seconds) / most}%` })));
  const names = heading.map((name) => tag("th", {}, name));
  return tag("table", { id }, tag("tr", {}, names, tag("th", { class: "number" }, "Time"), tag("th", {})), rows.map(row));
}

function timeView() {
  const { steps, calls } = graph();
  const lines = (places) => places.map((place) => report.places[place][1]).sort((a, b) => a - b).join(", ");
  const some = (ops) => ops.slice(0, 8).join(", ") + (ops.length > 8 ? ` and ${ops.length - 8} more` : "");
  const detail = ({ kernel, detail }) => {
    const shown = kernel && report.graphs[kernel[0]].kernels[kernel[1]];
    return shown ? `${detail}, ${shown.kind}: ${some(shown.ops)}` : detail;
  };
  const rows = report.costs.map((each) => ({
    ...each,
    cells: [each.name, detail(each), lines(each.places), each.runs.toLocaleString("en"), percent(each.seconds)],
  }));
  const passes = steps.filter((step) => step.seconds !== null).map((step) => ({ seconds: step.seconds, cells: [step.name, step.stage] }));
  return tag("div", { class: "padded" },
    tag("h2", {}, "Running"),
    tag("p", {}, `${duration(total)} in all calls, without compiling.`, calls === null && " Only graphs of the CPU backend are timed."),
    timeTable("kernel-times", ["", "What", "Lines", "Runs", "Share"], rows),
    tag("h2", {}, "Compiling"),
    tag("p", {}, `${duration(sum(passes.map((step) => step.seconds)))} for all passes, when they were run for this page.`),
    timeTable("pass-times", ["Pass", "Stage"], passes));
}

function guardsView() {
  const list = (items) => tag("ul", {}, items.map((item) => tag("li", {}, item)));
  return tag("div", { class: "padded" }, tag("h2", {}, "Inputs"), list(graph().inputs), tag("h2", {}, "Guards"),
    tag("p", {}, "A call uses this graph if all of these hold."), list(graph().guards));
}

const VIEWS = { Graph: graphView, Passes: passesView, Time: timeView, Guards: guardsView };

function showTrail() {
  if (state.place === null) return fill("trail", "No line is chosen.");
  const { steps } = graph();
  const stop = (step, k) =>
    step.stage !== steps[k + 1]?.stage && [
      tag("span", {}, "→"),
      tag("button", { onclick: () => go({ tab: "Passes", step: k }) }, `${step.stage}: ${counted(uses(step), "line")}`),
    ];
  fill("trail", `Line ${report.places[state.place][1]}`, steps.map(stop));
}

function light(scrolled) {
  for (const node of document.querySelectorAll("[data-place]")) {
    node.classList.toggle("lit", Number(node.dataset.place) === state.place);
  }
  // scrollIntoView would also move the notebook that holds this page.
  for (const pane of scrolled) {
    const [outer, inner] = [pane, pane.querySelector(".lit")].map((node) => node?.getBoundingClientRect());
    if (!inner) continue;
    if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
    if (inner.right < outer.left || inner.left > outer.right) pane.scrollLeft += inner.left - outer.left - outer.width / 2;
  }
  showTrail();
}

function go(change) {
  Object.assign(state, change);
  state.step = Math.min(state.step, graph().steps.length - 1);
  byId("graphs").value = state.graph;
  const railTop = document.querySelector(".rail")?.scrollTop ?? 0;
  const tab = (name) => tag("button", { "aria-current": name === state.tab, onclick: () => go({ tab: name }) }, name);
  fill("tabs", Object.keys(VIEWS).map(tab));
  fill("view", VIEWS[state.tab]());
  document.querySelector(".rail")?.scrollTo(0, railTop);
  byId("view").scrollLeft = (byId("view").scrollWidth - byId("view").clientWidth) / 2;
  light([document.querySelector(".listing") ?? byId("view")]);
}

function choose(target) {
  const node = target.closest("[data-place]");
  if (!node || (byId("view").contains(node) && String(getSelection()))) return;
  const place = Number(node.dataset.place);
  state.place = place === state.place ? null : place;
  if (byId("view").contains(node) && !(state.only && state.tab === "Passes")) return light([byId("excerpts")]);
  const holds = (each) => each.steps[0].places.includes(place);
  go({ graph: holds(graph()) ? state.graph : report.graphs.findIndex(holds) });
}

showCounts();
showSource();
byId("graphs").hidden = report.graphs.length < 2;
if (report.graphs.length) {
  fill("graphs", report.graphs.map((each, k) => tag("option", { value: k }, each.name)));
  byId("graphs").onchange = (event) => go({ graph: Number(event.target.value) });
  document.onclick = (event) => choose(event.target);
  document.onkeydown = (event) => event.key === "Enter" && choose(event.target);
  go({});
} else {
  fill("trail", "Nothing was compiled.");
}
