// Calls to the dispatcher's API. The browser adds the cookie.

const LONGEST_REST = 3000;

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const given = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  return given.size ? `${path}?${given}` : path;
}

async function call(method, path, { query, body } = {}) {
  let response;
  try {
    const headers = body ? { "Content-Type": "application/json" } : {};
    response = await fetch(address(`/api/v1${path}`, query), { method, headers, body: JSON.stringify(body) });
  } catch {
    throw new ApiError("The dispatcher does not answer; `coding-jobs up` starts it.", 0);
  }
  if (response.status === 401) location.assign(address("/sign-in", { next: location.pathname + location.search }));
  if (response.ok) return response.status === 204 ? null : response.json();
  const answer = await response.json().catch(() => null);
  const message = answer?.error?.message ?? `The dispatcher failed (${response.status}); its log says why.`;
  throw new ApiError(message, response.status);
}

export const get = (path, query) => call("GET", path, { query });
export const post = (path, body) => call("POST", path, { body });
export const put = (path, body) => call("PUT", path, { body });
export const remove = (path) => call("DELETE", path);

/** Sent again with the same id, a request takes effect once. */
export const requestId = () => crypto.getRandomValues(new BigUint64Array(2)).join("");

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * A function that runs `load`, never twice at once, and always once after its last call. Between two runs it rests
 * for `pause` milliseconds, or for `restFactor` times as long as the run took if that is more.
 */
export function coalesced(load, pause, restFactor = 0) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isWanted) {
        isWanted = false;
        const began = performance.now();
        await load();
        await sleep(Math.max(pause, Math.min(restFactor * (performance.now() - began), LONGEST_REST)));
      }
    } finally {
      isRunning = false;
    }
  };
}
