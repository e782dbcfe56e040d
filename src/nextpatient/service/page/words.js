// Numbers, times and text as the page shows them. Data only ever becomes text, never markup.

let zone = "UTC";

export const byId = (id) => document.getElementById(id);

/** An element whose children are other elements or text. Those that are false are left out. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const button = (id, words, onclick) => element("button", { id, type: "button", onclick }, words);

/** A row that is only text is a heading across the table. */
export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const heading = (words) => element("tr", {}, element("td", { colSpan: headings.length, className: "heading" }, words));
  const body = element("tbody", {}, ...rows.map((cells) => (Array.isArray(cells) ? row("td", cells) : heading(cells))));
  return element("div", { className: "table" }, element("table", {}, element("thead", {}, row("th", headings)), body));
}

export function section(name, title, ...content) {
  return element("section", { id: name }, element("h3", {}, title), ...content);
}

/** A number with so many significant digits, as a laboratory writes it. */
export function figure(number, digits = 3) {
  const size = Math.abs(number);
  const notation = size && (size < 1e-4 || size >= 1e12) ? "scientific" : "standard";
  const whole = notation === "standard" ? Math.floor(Math.log10(size || 1)) + 1 : 0;
  const options = { notation, maximumSignificantDigits: Math.min(Math.max(digits, whole), 17) };
  return Number(number).toLocaleString("en", options).replace("-", "−");
}

export const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;

/** A chance is never rounded to none or to all. */
export function percent(chance) {
  if (chance < 0.001) return "<0.1%";
  if (chance > 0.999) return ">99.9%";
  return `${(100 * chance).toFixed(chance < 0.1 || chance > 0.99 ? 1 : 0)}%`;
}

export function interval(lower, upper) {
  if (lower == null || upper == null) return "No forecast yet";
  const narrowness = Math.log10(Math.max(Math.abs(lower), Math.abs(upper)) / (upper - lower));
  const digits = Math.min(Math.max(3, Math.ceil(narrowness || 0) + 1), 17);
  return `${figure(lower, digits)} to ${figure(upper, digits)}`;
}

/** Times are shown in the store's zone, so one that had no offset reads as it was written. */
export function useZone(name) {
  zone = name;
}

export function moment(text) {
  if (!text) return "";
  const date = new Date(text.replace(" ", "T"));
  const options = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  if (date.getUTCFullYear() !== new Date().getUTCFullYear()) options.year = "numeric";
  return date.toLocaleString("en-GB", { ...options, timeZone: zone });
}

export const reported = (value, unit) => [value, value && unit].filter(Boolean).join(" ");

/** A stream's figure from the forecast that leads. */
export const leading = (stream, name) => stream[stream.model_leads ? name : `calibrated_${name}`];

export const titleOf = (stream) => stream.key.join(" / ") || "All results";

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** What became of a result that no longer stands. */
export function fateOf({ new_stage, new_value, new_unit, new_moved }) {
  if (new_stage === "withdrawal" || !new_value) return "withdrawn";
  return `${new_moved ? "moved to another stream as" : "corrected to"} ${reported(new_value, new_unit)}`;
}
