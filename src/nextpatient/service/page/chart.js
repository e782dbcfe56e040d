// One stream's chart, as SVG: results in order, the interval forecast for each, limits and events.

import { inRows, widthOf } from "./labels.js";
import { count, fateOf, figure, leading, moment, reported } from "./words.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [40, 26, 16, 18]; // The least margins.
const ROW = 12; // The height of a row of labels.
const FEWEST_PLACES = 12;
const [LETTER, LABEL_WIDTH] = [6, 170]; // About the room that a letter and a time take.
const EVENTS = { mark: "", accept: "Accepted", reset: "Reset", threshold: "New threshold" };

function add(parent, tag, attributes, text) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  if (text !== undefined) node.textContent = text;
  return parent ? parent.appendChild(node) : node;
}

/** Some heights, without the few that lie so far out that they would flatten the chart. */
function inView(heights) {
  const sorted = heights.toSorted((a, b) => a - b);
  const few = Math.min(Math.max(Math.floor(sorted.length / 50), 3), Math.floor((sorted.length - 1) / 4));
  const [low, high] = [sorted[few], sorted.at(-1 - few)];
  const reach = 2 * (high - low) * (1 + 10 / sorted.length) || Infinity;
  return sorted.filter((height) => height >= low - reach && height <= high + reach);
}

/** The first intervals of a stream are vast, so the results set the scale, and what is near them. */
function scaleOf(stream, points, next) {
  const plausible = points.filter((point) => point.status !== "implausible");
  const results = (plausible.length ? plausible : points).map((point) => point.result);
  const log = stream.power === 0 && results.every((result) => result > 0);
  const to = log ? (value) => Math.log10(Math.max(value, 1e-300)) : Number;
  const heights = inView(results.map(to));
  let [low, high] = [heights[0], heights.at(-1)];
  const reach = 2 * (high - low) || Math.abs(high) || 1;
  const near = [...next, stream.threshold, stream.lower_threshold]
    .filter(Number.isFinite)
    .map(to)
    .filter((value) => value > low - reach && value < high + reach);
  [low, high] = [Math.min(low, ...near), Math.max(high, ...near)];
  const margin = 0.07 * (high - low || reach);
  [low, high] = [low - margin, high + margin];
  return {
    height: (value) => Math.min(Math.max((to(value) - low) / (high - low), 0), 1),
    shows: (value) => to(value) >= low && to(value) <= high,
    ticks: log ? logTicks(low, high) : evenTicks(low, high),
  };
}

function evenTicks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => (high - low) / each <= 5);
  const first = Math.ceil(low / step);
  return Array.from({ length: 6 }, (_, at) => (first + at) * step + 0).filter((t) => t <= high);
}

function logTicks(low, high) {
  if (high - low < 0.9) return evenTicks(10 ** low, 10 ** high);
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power += Math.ceil((high - low) / 6)) {
    ticks.push(...(high - low < 2.2 ? [1, 2, 5] : [1]).map((each) => each * 10 ** power));
  }
  return ticks.filter((tick) => tick >= 10 ** low && tick <= 10 ** high);
}

function drawBand(svg, points, { x, y }) {
  const steps = points.map(({ n, lower, upper }, at) => {
    const [from, to] = [x((points[at - 1]?.n ?? n - 1) + 0.5), x(n + 0.5)];
    return lower == null || upper == null ? "" : `M${from},${y(upper)}H${to}V${y(lower)}H${from}Z`;
  });
  add(svg, "path", { class: "band", d: steps.join("") });
}

function drawLimits(svg, stream, { y, shows, left, top, width }) {
  for (const limit of [stream.threshold, stream.lower_threshold].filter(Number.isFinite)) {
    const level = y(limit);
    if (shows(limit)) add(svg, "line", { class: "limit", x1: left, x2: width, y1: level, y2: level });
    const arrow = shows(limit) ? "" : level === top ? "↑ " : "↓ ";
    const drop = (shows(limit) ? limit === stream.threshold : level !== top) ? -3 : 11;
    add(svg, "text", { class: "limit", x: left + 3, y: level + drop }, arrow + figure(limit, 12));
  }
}

export function describe({ n, value, unit, time, id, status }) {
  const wild = status === "implausible" && "implausible";
  return [`Result ${figure(n)}: ${reported(value, unit)}`, moment(time), id, wild].filter(Boolean).join(", ");
}

/** A result off the scale is drawn at its edge, as one beyond a limit of detection is. */
function drawResult(svg, point, { x, y, shows, r, top }) {
  const [cx, cy] = [x(point.n), y(point.result)];
  const side = shows(point.result) ? point.censoring : cy === top ? "above" : "below";
  const tip = side === "below" ? r + 1 : -r - 1;
  const mark = side
    ? add(svg, "path", { class: "beyond", d: `M${cx - r - 1},${cy - tip}h${2 * r + 2}L${cx},${cy + tip}Z` })
    : add(svg, "circle", { class: point.crossed ? "result crossed" : "result", cx, cy, r });
  add(mark, "title", {}, describe(point));
}

/** An old value that is off the scale is written beside its ring, where there is room. */
function drawCorrections(svg, corrections, { x, y, shows, r }) {
  let free = Infinity;
  for (const old of corrections.toSorted((a, b) => b.n - a.n)) {
    const value = old.result ?? Number.parseFloat(old.value?.replace(/^[<>]/, ""));
    if (!Number.isFinite(value)) continue;
    const [cx, cy] = [x(old.n), y(value)];
    const mark = add(svg, "circle", { class: "replaced", cx, cy, r: r + 1.2 });
    add(mark, "title", {}, `${reported(old.value, old.unit)}, ${fateOf(old)}`);
    if (shows(value) || cx > free) continue;
    add(svg, "text", { class: "left", x: cx - r - 4, y: cy + 4 }, old.value);
    free = cx - LETTER * (old.value.length + 2);
  }
}

function drawAlarm(svg, alarm, { x, first, last, top, bottom }) {
  const [from, to] = [x(Math.max(alarm.start, first) - 0.5), x((alarm.ended ?? last) + 0.5)];
  if (to <= from) return;
  const span = add(svg, "rect", { class: "drift", x: from, y: top, width: to - from, height: bottom - top });
  add(span, "title", {}, `Alarm: ${alarm.summary}`);
  if (alarm.n < first) return;
  add(svg, "line", { class: "raised", x1: x(alarm.n), x2: x(alarm.n), y1: top, y2: bottom });
}

function eventsIn(actions, x) {
  return actions.filter((each) => each.stage in EVENTS).map(({ n, stage, note }) => {
    const words = EVENTS[stage] || note;
    return { x: x(n + 0.5), words, text: words.length > 24 ? `${words.slice(0, 23)}…` : words };
  });
}

/** Each label has a row above the chart. Any that found no room are counted in a row above those. */
function drawEvents(svg, events, labels, { top, bottom }) {
  for (const { x, words } of events) {
    add(add(svg, "line", { class: "event", x1: x, x2: x, y1: top - 3, y2: bottom }), "title", {}, words);
  }
  for (const { left, row, text, words } of labels) {
    add(svg, "text", { class: "event", x: left, y: top - 5 - ROW * row, "aria-label": words }, text);
  }
  const more = events.length - labels.length;
  if (more) add(svg, "text", { class: "more", x: 0, y: TOP - 5 }, `${count(more, "more mark")} with no room for a label`);
}

function drawTimes(svg, points, { x, bottom }) {
  let free = Infinity;
  for (const { n, time } of points.toReversed()) {
    if (x(n) > free || (x(n) < LABEL_WIDTH * 0.6 && free < Infinity)) continue;
    add(svg, "line", { class: "tick", x1: x(n), x2: x(n), y1: bottom, y2: bottom + 4 });
    add(svg, "text", { class: "left", x: x(n) - 4, y: bottom + 15 }, moment(time) || `result ${figure(n)}`);
    free = x(n) - LABEL_WIDTH;
  }
}

/** The SVG for an answer of /history, and the functions that place a result on it. */
export function chart(stream, history, width, plotHeight, labelRows) {
  const points = history.results;
  const label = `${count(history.total, "result")}, and the interval forecast for each`;
  const svg = add(null, "svg", { viewBox: `0 0 ${width} ${plotHeight}`, role: "img", "aria-label": label });
  if (!points.length) {
    add(svg, "text", { class: "middle", x: width / 2, y: plotHeight / 2 }, "No result to show");
    return { svg };
  }
  const next = ["lower", "upper"].map((end) => leading(stream, end));
  const scale = scaleOf(stream, points, next);
  const ticks = scale.ticks.map((tick) => [tick, figure(tick, 10)]);
  const left = Math.max(LEFT, ...ticks.map(([, text]) => widthOf(text) + 6));
  const [first, last, right] = [points[0].n, points.at(-1).n, width - RIGHT];
  const step = (right - left) / Math.max(last - first + 1, FEWEST_PLACES);
  const x = (n) => right - (last - n + 0.5) * step;

  const events = eventsIn(history.actions, x);
  const labels = inRows(events, labelRows);
  const extra = ROW * (Math.max(0, ...labels.map(({ row }) => row)) + (labels.length < events.length));
  const [top, bottom] = [TOP + extra, plotHeight + extra - BOTTOM];
  svg.setAttribute("viewBox", `0 0 ${width} ${plotHeight + extra}`);
  const y = (value) => bottom - scale.height(value) * (bottom - top);
  const r = Math.min(Math.max(0.45 * step, 1.7), 2.8);
  const frame = { shows: scale.shows, x, y, r, first, last, left, top, bottom, width };

  for (const [tick, text] of ticks) {
    add(svg, "line", { class: "grid", x1: left, x2: width, y1: y(tick), y2: y(tick) });
    add(svg, "text", { class: "left axis", x: left - 5, y: y(tick) + 3.5 }, text);
  }
  drawBand(svg, points, frame);
  for (const alarm of history.alarms) drawAlarm(svg, alarm, frame);
  if (next.every((end) => end != null)) {
    const [upper, length] = [y(next[1]), Math.max(y(next[0]) - y(next[1]), 1)];
    add(svg, "rect", { class: "next", x: right + 10, y: upper, width: 7, height: length, rx: 2 });
    add(svg, "text", { class: "middle", x: right + 14, y: bottom + 15 }, "next");
  }
  for (const point of points) drawResult(svg, point, frame);
  drawCorrections(svg, history.corrections, frame);
  drawEvents(svg, events, labels, frame);
  drawLimits(svg, stream, frame);
  drawTimes(svg, points, frame);
  return { svg, x, y, cursor: add(svg, "circle", { class: "cursor", r: 0 }) };
}
