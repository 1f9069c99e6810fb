// Requests to the gateway. Addresses are relative, so that a proxy may put the console under a path.

const TIMEOUT_MS = 15000;
const SESSION = "trunkline-session";

// What the gateway says of this browser: `user`, `admin`, `hasUsers`, `ways` to sign in, and `csrf`.
export const session = {};

export class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

export const explain = (error) => (error instanceof Refusal ? error.message : "No answer from the gateway");

// Keeps the digits of a number that is too long for JavaScript.
export const parse = (text) =>
  JSON.parse(text, (key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

async function send(path, options) {
  const token = sessionStorage.getItem(SESSION);
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options, headers });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The gateway's address answers ${response.status}.` }));
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  throw new Refusal(response.status, error.message ?? error);
}

function action(body, accept) {
  const headers = { "Content-Type": "application/json", Accept: accept, "X-CSRF-Token": session.csrf ?? "" };
  return { method: "POST", headers, body };
}

export const get = async (path, query = {}) => (await send(`${path}?${new URLSearchParams(query)}`, {})).json();

export const post = async (path, body = {}) =>
  (await send(path, action(typeof body === "string" ? body : JSON.stringify(body), "application/json"))).json();

// Yields each message of a response that may be a stream of events.
export async function* stream(path, body, signal) {
  const response = await send(path, { ...action(body, "application/json, text/event-stream"), signal });
  if (!response.headers.get("content-type").includes("event-stream")) return yield parse(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let line = "";
  let data = [];
  for (let read; !(read = await reader.read()).done; ) {
    const [first, ...others] = read.value.split("\n");
    line += first;
    for (const next of others) {
      if (line.startsWith("data:")) data.push(line.slice(5));
      if (!line && data.length) {
        yield parse(data.join("\n"));
        data = [];
      }
      line = next;
    }
  }
}

export async function loadSession() {
  const latest = await get("console/session");
  for (const key of Object.keys(session)) delete session[key];
  Object.assign(session, latest);
}

export async function signIn(secret) {
  const { session: token } = await post("console/signin", { secret });
  if (token) sessionStorage.setItem(SESSION, token);
}

export async function signOut() {
  await post("console/signout");
  sessionStorage.removeItem(SESSION);
}

// Wraps a request so that an answer is dropped, as undefined, once a later one has been asked for.
export function latestOnly(ask) {
  let turn = 0;
  return async (...values) => {
    const mine = ++turn;
    const answer = await ask(...values);
    return mine === turn ? answer : undefined;
  };
}
