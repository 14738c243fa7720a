// The tab's one event stream. It only says what has changed; a view asks for what it lacks, so a gap loses nothing.
//
//   cards   these jobs have changed
//   stale   anything may have changed: the stream is (back) up, or too much has happened to list
//   pulse   every few seconds

const SILENCE = 12_000; // the dispatcher sends a pulse every five seconds
const [FIRST_RETRY, LONGEST_RETRY] = [300, 3000];
const PULSE_WHILE_HIDDEN = 15_000;

const events = new EventTarget();
let source = null;
let timer = null;
let failures = 0;

const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

/** `names` are separated by spaces. `signal` ends the listening. */
export function on(names, listener, signal) {
  for (const name of names.split(" ")) events.addEventListener(name, (event) => listener(event.detail), { signal });
}

function next(step, milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(step, milliseconds);
}

function lose() {
  source?.close();
  emit("connection", "reconnecting");
  next(connect, Math.min(FIRST_RETRY * ++failures, LONGEST_RETRY));
}

function pulseWhileHidden() {
  emit("pulse");
  next(pulseWhileHidden, PULSE_WHILE_HIDDEN);
}

export function connect() {
  source?.close();
  // A browser opens six connections to one address at most, so tabs in the background give theirs up.
  if (document.hidden) return next(pulseWhileHidden, PULSE_WHILE_HIDDEN);
  source = new EventSource("/api/v1/live");
  source.onerror = lose;
  next(lose, SILENCE);
  for (const name of ["cards", "stale", "pulse"]) {
    source.addEventListener(name, (event) => {
      failures = 0;
      next(lose, SILENCE);
      emit("connection", "live");
      emit(name, JSON.parse(event.data));
    });
  }
}

document.addEventListener("visibilitychange", connect);
addEventListener("offline", lose);
addEventListener("pagehide", () => source?.close());
addEventListener("pageshow", (event) => event.persisted && connect());
