// One stream's own view: its chart, alarms, corrections and record, and the actions on it.

import { alarmsSection } from "./alarms.js";
import { get } from "./api.js";
import { card } from "./card.js";
import { chart, describe } from "./chart.js";
import { ACTIONS, openForm } from "./forms.js";
import { button, byId, capitalised, count, element, fateOf, figure, moment, reported, section, table } from "./words.js";

const MOST_ALARMS = 10_000;
const DONE = { acknowledge: "Acknowledged", accept: "Accepted", mark: "Mark", threshold: "Thresholds", reset: "Reset", notify: "Notification" };

let chosen = null; // The `n` of the result under the chart's cursor.

/** A chart whose results the pointer and the arrow keys both reach. */
function explorable(stream, history) {
  const width = Math.max(byId("stream").clientWidth - 34, 280);
  const { svg, x, y, cursor } = chart(stream, history, width, width < 600 ? 240 : 360, 4);
  const points = history.results;
  let at = points.findIndex((point) => point.n === chosen);
  /** Move the cursor, and return what to say of its result. */
  function choose(place) {
    at = Math.min(Math.max(place, 0), points.length - 1);
    const point = points[at];
    chosen = point.n;
    for (const [name, value] of Object.entries({ cx: x(point.n), cy: y(point.result), r: 6 })) {
      cursor.setAttribute(name, value);
    }
    return describe(point) + (point.patient ? `, patient ${point.patient}` : "");
  }
  function onkeydown(event) {
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    byId("readout").textContent = choose((at < 0 ? points.length : at) + moves[event.key]);
  }
  function onpointermove(event) {
    const box = svg.getBoundingClientRect();
    const distances = points.map(({ n }) => Math.abs((x(n) * box.width) / width - event.clientX + box.left));
    byId("readout").textContent = choose(distances.indexOf(Math.min(...distances)));
  }
  const reach = { tabIndex: 0, role: "group", ariaLabel: "Chart", onkeydown, onpointermove, onpointerdown: onpointermove };
  const hint = points.length > 0 && "Point at a result, or move to the chart and use the arrow keys.";
  const notes = [
    points.length < history.total && `Of ${count(history.total, "result")}, the highest and lowest of each short run are drawn.`,
    history.earlier_unit && `Results from before the reset were in ${history.earlier_unit}, and are not drawn.`,
  ];
  return element(
    "div",
    {},
    element("div", { id: "chart", ...(points.length > 0 && reach) }, svg),
    element("p", { id: "readout", className: "note", role: "status" }, at >= 0 ? choose(at) : hint),
    ...notes.map((words) => words && element("p", { className: "note" }, words)),
  );
}

function refused(history) {
  const rows = history.refused.map((each) => [moment(each.time), reported(each.value, each.unit), each.id, each.reason, each.number]);
  const remedies = [...new Set(history.refused.map((each) => each.remedy))].map((remedy) => element("p", {}, remedy));
  return rows.length > 0 && section("refused", "Rows refused lately", ...remedies, table(["Time", "Value", "Id", "Why", "Audit row"], rows));
}

function crossings(stream, history) {
  const limits = { p_below: `Below ${figure(stream.lower_threshold, 12)}`, p_exceed: `Above ${figure(stream.threshold, 12)}` };
  const expected = (number) => (number == null ? "–" : number.toFixed(number < 100 ? 1 : 0));
  const headings = stream.model_leads ? ["Expected by the Normal model", "Calibrated"] : ["Expected"];
  const rows = Object.entries(history.crossings).map(([name, { results, observed, calibrated, model }]) => [
    limits[name], `${figure(observed)} of ${figure(results)}`, ...(stream.model_leads ? [model, calibrated] : [calibrated]).map(expected),
  ]);
  return rows.length > 0 && section("crossings", "Results past each limit", table(["Limit", "Observed", ...headings], rows));
}

function corrections(history) {
  const rows = history.corrections.toReversed().map((each) => [
    each.id, moment(each.time), reported(each.value, each.unit), capitalised(fateOf(each)), moment(each.new_received),
  ]);
  return rows.length > 0 && section("corrections", "Corrections", table(["Id", "Time", "Was", "Now", "Changed"], rows));
}

function record(history) {
  const rows = history.actions.toReversed().map((each) => [
    moment(each.received), DONE[each.stage], each.by, [each.note, each.change].filter(Boolean).join(" · "),
  ]);
  return rows.length > 0 && section("record", "Marks and actions", table(["When", "What", "Who", "Why"], rows));
}

/** The parts of the view. `changed` is called when they should be drawn again. */
export async function view(stream, changed) {
  const { key, alarm_id } = stream;
  const last = byId("span").value;
  const [history, { alarms }] = await Promise.all([get("history", last ? { key, last } : { key }), get("alarms", { key, limit: MOST_ALARMS })]);
  const ofAlarm = alarm_id ? [...(stream.acknowledged_by ? [] : ["acknowledge"]), "accept"] : [];
  const buttons = [...ofAlarm, "mark", "threshold", "reset"].map((action) =>
    button(action, ACTIONS[action][0], () => openForm(action, stream, changed, [ofAlarm.includes(action) ? alarm_id : undefined])),
  );
  const listed = await alarmsSection(alarms, stream, changed);
  return [
    card(stream, history, explorable(stream, history), false),
    element("div", { className: "bar" }, ...buttons),
    listed,
    refused(history),
    record(history),
    corrections(history),
    crossings(stream, history),
  ].filter(Boolean);
}
