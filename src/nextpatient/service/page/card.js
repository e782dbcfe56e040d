// What the page says of one stream at a glance, in the list and at the top of its own view.

import { queryOf } from "./api.js";
import { capitalised, count, element, figure, interval, leading, moment, percent, titleOf } from "./words.js";

const REFUSED = { invalid: "invalid", wrong_unit: "in another unit", conflict: "in conflict" };

const addressOf = (stream) => `#stream?${queryOf({ key: stream.key })}`;

/** The tone and the words of a stream's most urgent state. */
function verdict(stream) {
  if (stream.alarm_id && !stream.acknowledged_by) return ["alarm", "Alarm"];
  if (stream.unseen) return ["alarm", "Unseen alarm"];
  if (stream.losing) return ["failed", "Losing rows"];
  if (stream.alarm_id) return ["alarm seen", "Acknowledged"];
  if (stream.quiet) return ["failed", "Quiet"];
  if (!stream.monitor) return ["unknown", "Monitor off"];
  return stream.judged ? ["passed", "No alarm"] : ["unknown", "Too few results"];
}

function refusalsOf(stream, history) {
  const units = new Set(history.refused.filter((row) => row.status === "wrong_unit" && row.unit).map((row) => row.unit));
  const named = { ...REFUSED, ...(units.size === 1 && { wrong_unit: `in ${[...units]}` }) };
  const refusals = Object.entries(named).filter(([status]) => stream[`lately_${status}`]);
  const refused = refusals.reduce((sum, [status]) => sum + stream[`lately_${status}`], 0);
  const reasons = refusals.map(([status, words]) => `${stream[`lately_${status}`]} ${words}`);
  const last = count(refused + stream.lately_taken, "row");
  return refused ? `Refused ${refused} of its last ${last}: ${reasons.join(", ")}.` : "";
}

function findings(stream, history) {
  const unseen = stream.unseen > 1 ? `${figure(stream.unseen)} alarms have ended unacknowledged. The last` : "An alarm has ended unacknowledged";
  const seen = stream.acknowledged_by ? ` Acknowledged by ${stream.acknowledged_by}.` : "";
  return [
    stream.alarm_id && ["alarm", `${capitalised(stream.alarm_summary)}.${seen}`],
    stream.unseen && ["alarm", `${unseen}: ${stream.unseen_summary}.`],
    stream.losing && ["failed", refusalsOf(stream, history)],
    stream.quiet && ["failed", `Nothing has come since ${moment(stream.last_received)}.`],
  ]
    .filter(Boolean)
    .map(([tone, words]) => element("p", { className: `finding ${tone}` }, words));
}

/** Where the Normal model's figures lead, they are labelled, and the calibrated ones are beside them. */
function figures(stream) {
  const beside = (name) => (stream.model_leads ? stream[`calibrated_${name}`] : null);
  const ends = interval(leading(stream, "lower"), leading(stream, "upper"));
  const label = `Next result, ${figure(100 * stream.level, 6)}%${stream.model_leads ? ", Normal model" : ""}`;
  const shown = [[label, ends, beside("lower") != null && interval(beside("lower"), beside("upper"))]];
  for (const [name, sign, limit] of [["p_below", "<", "lower_threshold"], ["p_exceed", ">", "threshold"]]) {
    if (leading(stream, name) == null) continue;
    const label = `Chance ${sign} ${figure(stream[limit], 12)}`;
    shown.push([label, percent(leading(stream, name)), beside(name) != null && percent(beside(name))]);
  }
  return shown.map(([name, value, other]) =>
    element(
      "div",
      {},
      element("dt", {}, name),
      element("dd", {}, value),
      other && element("dd", { className: "note" }, `Calibrated: ${other}`),
    ),
  );
}

function note(stream, history) {
  const last = stream.last_time
    ? `last ${moment(stream.last_time)}`
    : `last row received ${moment(stream.last_received)}`;
  const refusals = stream.losing ? "" : refusalsOf(stream, history);
  return `${count(stream.n, "result")}${stream.last_received ? `, ${last}` : ""}. ${refusals}`;
}

/** The card for a row of /forecasts and its /history, around its chart. In the list, its title is a link. */
export function card(stream, history, chart, linked) {
  const [tone, words] = verdict(stream);
  let title = element("bdi", {}, titleOf(stream));
  if (linked) title = element("a", { href: addressOf(stream), id: addressOf(stream) }, title);
  return element(
    "article",
    { className: tone, id: `${linked ? "card" : "view"}${addressOf(stream)}` },
    element("h2", {}, title, " ", element("bdi", { className: "unit" }, stream.unit)),
    element("span", { className: "badge" }, words),
    element("div", {}, ...findings(stream, history), element("dl", {}, ...figures(stream))),
    chart,
    element("p", { className: "note" }, note(stream, history)),
  );
}
