// One stream's own view: its chart, alarms, corrections and record, and the actions on it.

import { act, ask, get } from "./api.js";
import { card } from "./card.js";
import { chart, describe } from "./chart.js";
import { byId, capitalised, count, element, fateOf, figure, moment, reported, titleOf } from "./words.js";

const MOST_ROWS = 200;
const LIMITS = ["threshold", "lower_threshold"];
const ACTIONS = {
  acknowledge: ["Acknowledge", "This records that you have seen the alarm. It stands until results recover or the level is accepted."],
  accept: ["Accept the new level", "The present level becomes the baseline, and the alarm ends. Do this only if the change is real and right."],
  mark: ["Add a mark", "This notes an event on the chart, such as a new lot or a repair. The baseline stays, so any shift is still caught."],
  threshold: ["Change thresholds", "Chances are learned again under the new limits, for every stream with this first key. A blank removes a limit."],
  reset: ["Reset", "This forgets the baseline and the forecast, so a shift at this moment will not be caught. It cannot be undone. For a new lot, add a mark."],
};
const DONE = { acknowledge: "Acknowledged", accept: "Accepted", mark: "Mark", threshold: "Thresholds", reset: "Reset", notify: "Notified" };
const OUTCOMES = { recovered: "Recovered", accepted: "Accepted", superseded: "Replaced by another alarm", reset: "Ended by a reset" };

let chosen = null; // The `n` of the result under the chart's cursor.
let behind = null; // The alarm whose results are shown.

const button = (id, words, onclick) => element("button", { id, type: "button", onclick }, words);

function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return element("div", { className: "table" }, element("table", {}, element("thead", {}, row("th", headings)), body));
}

function section(name, title, ...content) {
  return element("section", { id: name }, element("h3", {}, title), ...content);
}

/** A chart whose results the pointer and the arrow keys both reach. */
function explorable(stream, history, alarms) {
  const width = Math.max(byId("stream").clientWidth - 34, 280);
  const { svg, x, y, cursor } = chart(stream, history, alarms, width, width < 600 ? 240 : 360);
  const points = history.results;
  const hint = "Point at a result, or move to the chart and use the arrow keys.";
  const readout = element("p", { id: "readout", className: "note", role: "status" }, points.length > 0 && hint);
  let at = points.findIndex((point) => point.n === chosen);
  function choose(place) {
    at = Math.min(Math.max(place, 0), points.length - 1);
    const point = points[at];
    chosen = point.n;
    for (const [name, value] of Object.entries({ cx: x(point.n), cy: y(point.result), r: 6 })) {
      cursor.setAttribute(name, value);
    }
    readout.textContent = describe(point) + (point.patient ? `, patient ${point.patient}` : "");
  }
  if (at >= 0) choose(at);
  if (points.length) {
    Object.assign(svg, { id: "chart", tabIndex: 0 });
    svg.onkeydown = (event) => {
      const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };
      if (!(event.key in moves) || event.altKey) return;
      event.preventDefault();
      choose((at < 0 ? points.length : at) + moves[event.key]);
    };
    svg.onpointermove = svg.onpointerdown = (event) => {
      const box = svg.getBoundingClientRect();
      const distances = points.map(({ n }) => Math.abs((x(n) * box.width) / width - event.clientX + box.left));
      choose(distances.indexOf(Math.min(...distances)));
    };
  }
  const thinned = points.length < history.total && `Of ${count(history.total, "result")}, the highest and lowest of each short run are drawn.`;
  return element("div", {}, svg, readout, thinned && element("p", { className: "note" }, thinned));
}

function openAction(action, stream, changed, alarm_id) {
  const [dialog, { elements }] = [byId("dialog"), byId("action")];
  const [title, meaning] = ACTIONS[action];
  byId("action-title").textContent = `${title}: ${titleOf(stream)}`;
  [byId("meaning").textContent, byId("confirm").textContent, byId("refusal").textContent] = [meaning, title, ""];
  byId("limits").hidden = byId("limits").disabled = action !== "threshold";
  for (const name of LIMITS) elements[name].value = stream[name] ?? "";
  [elements.by.value, elements.note.value] = [localStorage.getItem("by") ?? "", ""];
  elements.note.required = action !== "acknowledge";
  byId("action").onsubmit = async (event) => {
    event.preventDefault();
    const fields = { action, key: stream.key, alarm_id, by: elements.by.value, note: elements.note.value };
    for (const name of action === "threshold" ? LIMITS : []) {
      fields[name] = elements[name].value === "" ? null : elements[name].valueAsNumber;
    }
    localStorage.setItem("by", fields.by);
    byId("confirm").disabled = true;
    await act(fields).then(
      () => dialog.close(),
      (error) => (byId("refusal").textContent = `This was not done: ${error.message}`),
    );
    byId("confirm").disabled = false;
    changed();
  };
  dialog.showModal();
}

async function download(id) {
  const response = await ask(`alarms/${id}/affected`, { headers: { Accept: "text/csv" } });
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: `rerun-${id}.csv` }).click();
  URL.revokeObjectURL(href);
}

/** One patient who is tested again and again can raise an alarm with no fault of the analyser. */
function whose(results) {
  const counts = new Map();
  for (const { patient } of results) if (patient) counts.set(patient, (counts.get(patient) ?? 0) + 1);
  if (!counts.size) return `${count(results.length, "result")}, with no patient named.`;
  const [patient, most] = [...counts].reduce((best, each) => (each[1] > best[1] ? each : best));
  const mostly = most > 1 ? ` The most from one patient is ${figure(most)} (${patient}).` : "";
  return `${count(results.length, "result")} from ${count(counts.size, "patient")}.${mostly}`;
}

async function resultsBehind({ alarm_id }) {
  const results = await get(`alarms/${alarm_id}/affected`);
  const cut = results.length > MOST_ROWS && ` The first ${MOST_ROWS} are listed, and the file has them all.`;
  const rows = results.slice(0, MOST_ROWS).map((row) => [moment(row.time), reported(row.value, row.unit), row.patient, row.id, row.number]);
  return element(
    "div",
    { id: "behind" },
    element("p", {}, whose(results), cut, " ", button("download", "Download the rerun list", () => download(alarm_id))),
    table(["Time", "Result", "Patient", "Id", "Audit row"], rows),
  );
}

async function alarmItem(alarm, stream, changed) {
  const { alarm_id: id, acknowledged_by: by } = alarm;
  const raised = `raised ${alarm.time ? moment(alarm.time) : `on result ${figure(alarm.n)}`}`;
  const facts = [OUTCOMES[alarm.outcome] ?? "Standing", raised, by && `acknowledged by ${by}`, `alarm ${id}`];
  const toggle = button(`behind-${id}`, "Results behind it", () => {
    behind = behind === id ? null : id;
    changed();
  });
  toggle.ariaExpanded = behind === id;
  return element(
    "li",
    { className: alarm.outcome ? "unknown" : "alarm" },
    element("div", {}, element("b", {}, capitalised(alarm.summary)), element("p", { className: "note" }, facts.filter(Boolean).join(" · "))),
    toggle,
    alarm.outcome && !by && button(`acknowledge-${id}`, "Acknowledge", () => openAction("acknowledge", stream, changed, id)),
    behind === id && (await resultsBehind(alarm)),
  );
}

function crossings(stream, history) {
  const limits = { p_below: `Below ${figure(stream.lower_threshold, 12)}`, p_exceed: `Above ${figure(stream.threshold, 12)}` };
  const expected = (number) => (number == null ? "–" : number.toFixed(number < 100 ? 1 : 0));
  const rows = Object.entries(history.crossings).map(([name, { results, observed, calibrated, model }]) => [
    limits[name], `${figure(observed)} of ${figure(results)}`, expected(calibrated ?? model), expected(model),
  ]);
  return rows.length > 0 && section("crossings", "Results past each limit", table(["Limit", "Observed", "Expected", "By the model"], rows));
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
  const [history, { alarms }] = await Promise.all([get("history", last ? { key, last } : { key }), get("alarms", { key })]);
  const ofAlarm = alarm_id ? [...(stream.acknowledged_by ? [] : ["acknowledge"]), "accept"] : [];
  const buttons = [...ofAlarm, "mark", "threshold", "reset"].map((action) =>
    button(action, ACTIONS[action][0], () => openAction(action, stream, changed, alarm_id)),
  );
  const items = await Promise.all(alarms.toReversed().map((alarm) => alarmItem(alarm, stream, changed)));
  return [
    card(stream, explorable(stream, history, alarms), false),
    element("div", { className: "bar" }, ...buttons),
    items.length > 0 && section("alarms", "Alarms", element("ul", {}, ...items)),
    record(history),
    corrections(history),
    crossings(stream, history),
  ].filter(Boolean);
}
