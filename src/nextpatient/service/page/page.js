// Keeps the list of streams, or one stream's view, up to date.
//
// It asks each second whether anything has changed. A stream of events would hold one of the six
// connections that a browser allows to a host, and so the sixth tab would stall the others.

import { NeedsToken, get } from "./api.js";
import { card } from "./card.js";
import { chart } from "./chart.js";
import { patch } from "./patch.js";
import { view } from "./stream.js";
import { byId, count, element, figure, moment, titleOf, useZone } from "./words.js";

const [PAGE, CARD_RESULTS] = [24, 200];
const REST_MS = 1000;
const RESTS_PER_DRAW = 4; // A view that is slow to draw is drawn less often.

let [offset, total] = [0, 0];
let shown = new Map(); // By key: the row that a card was drawn for, and the card.
let viewed = null; // The row that the view of one stream was drawn for.
let drawn = null; // What the service said when the page was last drawn.
let lastHeard = null;
let listPlace = null; // How far the list was scrolled, and what had the focus, when it was left.
let wake = () => {};

function redraw() {
  drawn = null;
  wake();
}

function headline({ streams, alarmed, unacknowledged, unseen, losing, quiet, monitored, judged }) {
  if (!streams) return ["unknown", "No results yet."];
  const seen = alarmed - (unacknowledged - unseen);
  const acknowledged = seen ? ` (${seen < alarmed ? `${figure(seen)} ` : ""}acknowledged)` : "";
  const needs = [
    alarmed && `${count(alarmed, "alarm")} ${alarmed === 1 ? "stands" : "stand"}${acknowledged}.`,
    unseen && `${count(unseen, "alarm")} ${unseen === 1 ? "has" : "have"} ended unacknowledged.`,
    losing && `${count(losing, "stream")} ${losing === 1 ? "is" : "are"} losing rows.`,
    quiet && `${count(quiet, "stream")} ${quiet === 1 ? "has" : "have"} gone quiet.`,
  ].filter(Boolean);
  const unbroken = needs.map((need) => need.replace(" ", "\u00a0")); // A count stays with its noun.
  if (needs.length) return [alarmed || unseen ? "alarm" : "failed", unbroken.join(" ")];
  if (!monitored) return ["unknown", `${count(streams, "stream")}. The drift monitor is off.`];
  if (!judged) return ["unknown", `${count(streams, "stream")}, with too few results to judge.`];
  const others = judged < streams ? ` ${figure(streams - judged)} cannot be judged.` : "";
  return ["passed", `No alarm stands in ${count(judged, "stream")}.${others}`];
}

function example({ key, value }) {
  const result = Object.fromEntries([...key.map((name, at) => [name, at ? "A" : "Sodium"]), [value, 140]]);
  const token = sessionStorage.getItem("token") ? ' -H "Authorization: Bearer $NEXTPATIENT_TOKEN"' : "";
  return `curl${token} --json '${JSON.stringify(result)}' ${new URL("results", location.href)}`;
}

async function cardOf(stream) {
  const [name, row, { key }] = [JSON.stringify(stream.key), JSON.stringify(stream), stream];
  if (shown.get(name)?.row === row) return [name, shown.get(name)];
  const history = await get("history", { key, last: CARD_RESULTS });
  const { svg } = chart(stream, history, 420, 180, 2);
  return [name, { row, node: card(stream, history, svg, true) }];
}

async function drawList(status) {
  const [search, first] = [byId("search").value.trim(), offset];
  const page = await get("forecasts", { order: "alarms", search, offset, limit: PAGE });
  total = page.total;
  if (first && first >= total) return goTo(first);
  shown = new Map(await Promise.all(page.forecasts.map(cardOf)));
  const cards = [...shown.values()];
  patch(byId("cards"), cards.map((each) => each.node)).forEach((node, at) => (cards[at].node = node));
  const range = `${figure(first + 1)}–${figure(first + shown.size)} of ${figure(total)}`;
  byId("range").textContent = shown.size ? range : search && "No stream matches.";
  byId("previous").hidden = byId("next").hidden = total <= PAGE;
  // A button that is disabled would lose the focus.
  [byId("previous").ariaDisabled, byId("next").ariaDisabled] = [first === 0, first + PAGE >= total];
  [byId("empty").hidden, byId("example").textContent] = [status.streams > 0, example(status)];
  return "Live forecasts";
}

async function drawStream(key, status) {
  const { forecasts } = key.length === status.key.length ? await get("forecasts", { key }) : { forecasts: [] };
  const [stream] = forecasts;
  const row = JSON.stringify([stream, byId("stream").clientWidth]);
  if (!stream) patch(byId("stream"), [element("p", {}, "There is no such stream.")]);
  else if (viewed !== row) {
    viewed = row;
    const [address, parts] = [location.hash, await view(stream, redrawStream)];
    if (address === location.hash) patch(byId("stream"), parts);
  }
  return stream ? titleOf(stream) : "Live forecasts";
}

function redrawStream() {
  viewed = null;
  redraw();
}

async function refresh() {
  const status = await get("forecasts", { limit: 0 });
  lastHeard = new Date();
  useZone(status.timezone);
  byId("zone").textContent = status.timezone;
  if (status.failing) showLink("failed", "Failing", "Results are being refused: the service's log says why.");
  else showLink("passed", "Live");
  if (drawn === JSON.stringify(status)) return;
  drawn = JSON.stringify(status);
  const [route, query] = location.hash.split("?");
  byId("board").hidden = false;
  const title = await (route === "#stream" ? drawStream(new URLSearchParams(query).getAll("key"), status) : drawList(status));
  [byId("header").className, byId("headline").textContent] = headline(status);
  const urgent = status.unacknowledged + status.losing + status.quiet;
  document.title = `${urgent ? `(${urgent}) ` : ""}${title ?? "Live forecasts"}`;
}

function showLink(tone, words, trouble = "") {
  if (byId("link").textContent === words && !trouble) return;
  [byId("link").className, byId("link").textContent] = [`badge ${tone}`, words];
  [byId("trouble").hidden, byId("trouble").textContent] = [!trouble, trouble];
  document.body.classList.toggle("stale", Boolean(trouble));
}

async function signIn() {
  showLink("unknown", "Locked");
  [byId("header").className, byId("headline").textContent] = ["unknown", "This service needs its token."];
  byId("wrong").hidden = !sessionStorage.getItem("token");
  [byId("board").hidden, byId("sign-in").hidden] = [true, false];
  byId("token").focus();
  await new Promise((resolve) => byId("sign-in").addEventListener("submit", resolve, { once: true }));
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^!-~]/g, "?"));
  [byId("token").value, byId("sign-in").hidden] = ["", true];
}

async function follow() {
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    const started = performance.now();
    let rest = REST_MS;
    try {
      await refresh();
      rest = Math.max(rest, RESTS_PER_DRAW * (performance.now() - started));
    } catch (error) {
      drawn = viewed = null;
      shown.clear(); // Another store may be served by now.
      if (error instanceof NeedsToken) {
        await signIn();
        continue;
      }
      const since = lastHeard ? ` This page is as of ${moment(lastHeard.toISOString())}.` : "";
      showLink("failed", "Reconnecting", `The service is not answering.${since}`);
      document.title = "Not live";
    }
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, Math.min(rest, 10 * REST_MS)))]);
  }
}

function goTo(place) {
  offset = Math.max(Math.min(place, PAGE * Math.floor((total - 1) / PAGE)), 0);
  redraw();
}

/** Show the list as it was left, or else one stream from its top. */
function showRoute() {
  const single = location.hash.startsWith("#stream?") || location.hash === "#stream";
  if (single && !byId("list").hidden) listPlace = { top: scrollY, focused: document.activeElement };
  [byId("list").hidden, byId("single").hidden] = [single, !single];
  byId("dialog").close();
  byId("stream").replaceChildren();
  scrollTo(0, single ? 0 : (listPlace?.top ?? 0));
  if (!single) listPlace?.focused.focus({ preventScroll: true });
  redrawStream();
}

byId("sign-in").addEventListener("submit", (event) => event.preventDefault());
byId("search").addEventListener("input", () => goTo(0));
byId("previous").addEventListener("click", () => goTo(offset - PAGE));
byId("next").addEventListener("click", () => goTo(offset + PAGE));
byId("span").addEventListener("change", redrawStream);
byId("cancel").addEventListener("click", () => byId("dialog").close());
byId("dismiss").addEventListener("click", () => (byId("late").hidden = true));
addEventListener("resize", redraw);
addEventListener("hashchange", showRoute);
history.scrollRestoration = "manual";
showRoute();
follow();
