// A stream's alarms, the results that raised each, and its rerun list.

import { ask, get } from "./api.js";
import { openForm } from "./forms.js";
import { button, capitalised, count, element, figure, moment, reported, section, table } from "./words.js";

const OUTCOMES = {
  recovered: "Recovered",
  accepted: "Accepted",
  corrected: "Explained by corrections",
  superseded: "Replaced by another alarm",
  reset: "Ended by a reset",
};

let behind = null; // The alarm whose results are shown.
let failure = ""; // Why its list could not be downloaded.

async function download(id, changed) {
  try {
    const response = await ask(`alarms/${id}/affected`, { headers: { Accept: "text/csv" } });
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: `rerun-${id}.csv` }).click();
    URL.revokeObjectURL(href);
    failure = "";
  } catch {
    failure = "The list could not be downloaded. Try again.";
  }
  // The service may be down, in which case the view cannot be drawn again.
  document.getElementById("download-failure")?.replaceChildren(failure);
  changed();
}

function whose({ results, patients, commonest_patient: patient, from_commonest: most }) {
  const all = count(results, "result");
  if (!patients) return `${all}, with no patient named.`;
  if (most === results && most > 1) return `${all}, all from one patient (${patient}).`;
  const mostly = most > 1 ? ` The most from one patient is ${figure(most)} (${patient}).` : "";
  return `${all} from ${count(patients, "patient")}.${mostly}`;
}

function rerunOf({ rerun, rerun_value, rerun_unit }) {
  return rerun === "corrected" ? `Corrected to ${reported(rerun_value, rerun_unit)}` : rerun && "Withdrawn";
}

/** Some rows of the list, with a heading wherever a mark comes between them. */
function resultsTable(id, rows, total) {
  const cells = rows.flatMap((row, at) => [
    ...(row.mark_time && row.mark_time !== rows[at - 1]?.mark_time ? [`After the mark “${row.after_mark}”, ${moment(row.mark_time)}`] : []),
    [moment(row.time), reported(row.value, row.unit), rerunOf(row), row.patient, row.id, row.number],
  ]);
  const cut = rows.length < total && element("p", { className: "note" }, `The first ${rows.length} are shown, and the file has them all.`);
  return element("div", { id }, rows.length > 0 && table(["Time", "Result", "Rerun", "Patient", "Id", "Audit row"], cells), cut);
}

async function resultsBehind({ alarm_id, outcome, ended_time }, changed) {
  const { raised, listed, marks } = await get(`alarms/${alarm_id}/digest`);
  const others = listed.results - raised.results;
  const until = outcome ? `until the alarm ended${ended_time ? ` on ${moment(ended_time)}` : ""}` : "until now";
  const sentences = [
    whose(listed),
    `It runs from the earliest that the change may have begun ${until}.`,
    `${figure(listed.rerun)} ${listed.rerun === 1 ? "has" : "have"} been rerun.`,
    ...marks.map(({ note, results }) => `${figure(results)} came after the mark “${note}”.`),
    others > 0 && `Here are the ${figure(others)} that are not above.`,
  ];
  return element(
    "div",
    { id: "behind" },
    element("h4", {}, "Those that raised it"),
    element("p", { id: "raised-count" }, whose(raised)),
    resultsTable("raised", raised.rows, raised.results),
    element("h4", {}, "The rerun list"),
    element("p", { id: "listed-count" }, sentences.filter(Boolean).join(" ")),
    element("p", {}, button("download", "Download the rerun list", () => download(alarm_id, changed))),
    element("p", { id: "download-failure", className: "finding failed", role: "alert" }, failure),
    resultsTable("listed", listed.rows, others),
  );
}

async function alarmItem(alarm, stream, changed) {
  const { alarm_id: id, acknowledged_by: by, outcome, needs_attention } = alarm;
  const state = outcome ? `${OUTCOMES[outcome] ?? capitalised(outcome)} ${moment(alarm.ended_time)}`.trim() : "Standing";
  const raised = `raised ${alarm.time ? moment(alarm.time) : `on result ${figure(alarm.n)}`}`;
  const facts = [state, raised, by ? `acknowledged by ${by}` : needs_attention && "not acknowledged", `alarm ${id}`];
  const toggle = button(`behind-${id}`, "Results behind it", () => {
    [behind, failure] = [behind === id ? null : id, ""];
    changed();
  });
  toggle.ariaExpanded = behind === id;
  return element(
    "li",
    { id: `alarm-${id}`, className: outcome && !needs_attention ? "unknown" : "alarm" },
    element("div", {}, element("b", {}, capitalised(alarm.summary)), element("p", { className: "note" }, facts.filter(Boolean).join(" · "))),
    toggle,
    outcome && needs_attention && button(`acknowledge-${id}`, "Acknowledge", () => openForm("acknowledge", stream, changed, [id])),
    behind === id && (await resultsBehind(alarm, changed)),
  );
}

/** The section for some rows of /alarms, newest first. It is false if there are none. */
export async function alarmsSection(alarms, stream, changed) {
  const items = await Promise.all(alarms.toReversed().map((alarm) => alarmItem(alarm, stream, changed)));
  const unseen = alarms.filter((alarm) => alarm.outcome && alarm.needs_attention).map((alarm) => alarm.alarm_id);
  const all = unseen.length > 1 && button("acknowledge-ended", `Acknowledge all ${figure(unseen.length)} that have ended`, () => openForm("acknowledge", stream, changed, unseen));
  return items.length > 0 && section("alarms", "Alarms", all, element("ul", {}, ...items));
}
