// Requests to the service, with its token.

const PATIENCE_MS = 30_000;

export class NeedsToken extends Error {}

export async function ask(path, { headers, ...options } = {}) {
  const token = sessionStorage.getItem("token");
  const signed = token ? { Authorization: `Bearer ${token}`, ...headers } : headers;
  const response = await fetch(path, { headers: signed, ...options });
  if (response.status === 401) throw new NeedsToken("The service needs its token.");
  if (response.ok) return response;
  throw new Error((await response.json()).error);
}

/** A query string, in which each part of `key` has a parameter of its own. */
export function queryOf({ key = [], ...others }) {
  return new URLSearchParams([...key.map((part) => ["key", part]), ...Object.entries(others)]);
}

export async function get(path, query = {}) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  return (await ask(`${path}?${queryOf(query)}`, { signal })).json();
}

export function act(action) {
  const headers = { "Content-Type": "application/json" };
  return ask("actions", { method: "POST", headers, body: JSON.stringify(action) });
}
