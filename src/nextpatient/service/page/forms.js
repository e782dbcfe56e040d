// The form for an action. It sends only what was changed, and says only what it knows of the outcome.

import { Refused, act, get } from "./api.js";
import { byId, capitalised, titleOf } from "./words.js";

const LIMITS = ["threshold", "lower_threshold"];
const UNKNOWN = "No answer came, so this may or may not have been done.";

export const ACTIONS = {
  acknowledge: ["Acknowledge", "This records that you have seen the alarm. A drift stands until results recover or the level is accepted."],
  accept: ["Accept the new level", "The present level becomes the baseline, and the alarm ends. Do this only if the change is real and right."],
  mark: ["Add a mark", "This notes an event on the chart, such as a new lot or a repair. The baseline stays, so any shift is still caught."],
  threshold: ["Change thresholds", "Chances are learned again under the new limits, for every stream with this first key. A blank removes a limit."],
  reset: ["Reset", "This forgets the baseline and the forecast, so a shift at this moment will not be caught. It cannot be undone. For a new lot, add a mark."],
};

let open = null; // The form that the dialog was last opened for.

// Without TLS, a page that is not on loopback has no `crypto.randomUUID`.
const uniqueId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** The limits in the form that differ from those that it last showed. */
function changedLimits({ action, stream }) {
  const { elements } = byId("action");
  const typed = LIMITS.map((name) => [name, elements[name].value === "" ? null : elements[name].valueAsNumber]);
  return Object.fromEntries(action === "threshold" ? typed.filter(([name, limit]) => limit !== stream[name]) : []);
}

function faultIn({ action, stream }, fields, limits) {
  const { threshold, lower_threshold } = { ...stream, ...limits };
  if (!fields.by) return "Give your name.";
  if (action === "threshold" && !Object.keys(limits).length) return "Change a threshold, or cancel.";
  if ((lower_threshold ?? -Infinity) > (threshold ?? Infinity)) return "The lower threshold is above the upper one: swap them.";
  if (action === "acknowledge" || fields.note) return "";
  return action === "mark" ? "Say in the note what happened." : "Say in the note why you are doing this.";
}

/** Once someone has been told what another has done, the form is as of now, and may be sent again. */
async function catchUp(form, limits) {
  const [stream] = (await get("forecasts", { key: form.stream.key })).forecasts;
  form.stream = stream;
  if (form !== open) return;
  for (const name of LIMITS) if (!(name in limits)) byId("action").elements[name].value = stream[name] ?? "";
}

async function outcomeOf(form, fields, limits) {
  try {
    while (form.alarms.length) {
      const request = { alarm_id: form.alarms[0], request_id: form.id, after: form.stream.last_action };
      await act({ ...fields, ...limits, ...request });
      form.alarms.shift();
    }
    return "";
  } catch (error) {
    // Only these refusals show that an earlier try, which had no answer, was not done either.
    const certain = error instanceof Refused && (!form.unanswered || [409, 422].includes(error.status));
    if (!certain) {
      form.unanswered = true;
      return `${UNKNOWN} It is safe to send it again.`;
    }
    if (error.status !== 409) return `This was not done. ${capitalised(error.message.replaceAll("_", " "))}.`;
    if (form.alarms.length > 1) form.alarms.shift();
    await catchUp(form, limits).catch(() => {});
    return `This was not done, because ${error.message}.`;
  }
}

async function submit(form) {
  const { elements } = byId("action");
  const fields = { action: form.action, key: form.stream.key, by: elements.by.value.trim(), note: elements.note.value.trim() };
  const limits = changedLimits(form);
  if ((byId("refusal").textContent = faultIn(form, fields, limits))) return;
  localStorage.setItem("by", fields.by);
  form.sending = byId("confirm").ariaDisabled = true; // A button that is disabled would lose the focus.
  const trouble = await outcomeOf(form, fields, limits);
  form.sending = false;
  if (form === open && byId("dialog").open) {
    [byId("confirm").ariaDisabled, byId("refusal").textContent] = [false, trouble];
    if (!trouble) byId("dialog").close();
  } else if (trouble) {
    const words = form.unanswered && trouble.startsWith(UNKNOWN) ? `${UNKNOWN} Look under “Marks and actions”.` : trouble;
    [byId("late").hidden, byId("late-words").textContent] = [false, `${form.title}. ${words}`];
  }
  form.changed();
}

/** Ask for an action on a stream, or on each of some alarms. `changed` is called after each try. */
export function openForm(action, stream, changed, alarms = [undefined]) {
  const { elements } = byId("action");
  const [name, meaning] = ACTIONS[action];
  const title = `${name}${alarms.length > 1 ? ` ${alarms.length} alarms` : ""}: ${titleOf(stream)}`;
  const form = (open = { action, stream, changed, title, alarms: [...alarms], id: uniqueId() });
  [byId("action-title").textContent, byId("meaning").textContent] = [title, meaning];
  [byId("confirm").textContent, byId("confirm").ariaDisabled, byId("refusal").textContent] = [name, false, ""];
  byId("limits").hidden = byId("limits").disabled = action !== "threshold";
  for (const limit of LIMITS) elements[limit].value = stream[limit] ?? "";
  [elements.by.value, elements.note.value] = [localStorage.getItem("by") ?? "", ""];
  byId("action").onsubmit = (event) => {
    event.preventDefault();
    if (!form.sending) submit(form);
  };
  byId("dialog").showModal();
}
