// Who is signed in, and the installation's status, which every view may show.

import { coalesced, get } from "./api.js";
import { on } from "./live.js";

export const session = { me: null, status: null, counts: null };
export const canAct = () => session.me.access !== "viewer";
export const isAdmin = () => session.me.access === "admin";

const changes = new EventTarget();
export const onStatus = (listener, signal) => changes.addEventListener("status", listener, { signal });

export const refreshStatus = coalesced(async () => {
  try {
    [session.status, session.counts] = await Promise.all([get("/status"), get("/counts")]);
    changes.dispatchEvent(new Event("status"));
  } catch {
    // The banner says that the dispatcher is away, and a 401 has led to the sign-in page.
  }
}, 500);

on("cards stale pulse", refreshStatus);
on("connection", (state) => state === "reconnecting" && refreshStatus());
