// Requests to the service, with its token.

const [PATIENCE_MS, ACTION_MS] = [30_000, 120_000];

/** The service itself has said that it did not carry out a request. Any other error leaves that open. */
export class Refused extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export class NeedsToken extends Refused {}

export async function ask(path, { headers, ...options } = {}) {
  const token = sessionStorage.getItem("token");
  const signed = token ? { Authorization: `Bearer ${token}`, ...headers } : headers;
  const response = await fetch(path, { headers: signed, ...options });
  if (response.status === 401) throw new NeedsToken("The service needs its token", 401);
  if (response.ok) return response;
  const { error } = await response.json(); // A proxy's own refusal is not JSON.
  throw error && response.status !== 500 ? new Refused(error, response.status) : new Error(error);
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
  const signal = AbortSignal.timeout(ACTION_MS);
  return ask("actions", { method: "POST", headers, signal, body: JSON.stringify(action) });
}
