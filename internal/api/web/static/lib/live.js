// Tells pages when to ask again. The WebSocket carries only news of changes, so a
// page that has missed some catches up by asking once.

import { call, token } from "./api.js";
import { update } from "./session.js";

/** @typedef {"events" | "samples" | "verdict" | "resync"} News */

const silenceLimit = 10_000;
const maxRetryDelay = 10_000;

/** @type {Set<(news: News) => void>} */
const listeners = new Set();

/** @param {(news: News) => void} listener @returns {() => void} ends the subscription */
export function subscribe(listener) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** @param {News} news "resync" makes everything ask again at once */
export function announce(news) {
  for (const listener of [...listeners]) listener(news);
}

function open() {
  const address = new URL("ws?topics=events,verdict,pulse", document.baseURI);
  address.protocol = address.protocol.replace("http", "ws");
  const secret = Array.from(new TextEncoder().encode(token()), (byte) => byte.toString(16).padStart(2, "0")).join("");
  return new WebSocket(address, secret ? ["gputally", `bearer.${secret}`] : []);
}

/** Stays connected for as long as the page is open. @param {number} [failures] in a row so far */
export function connect(failures = 0) {
  const socket = open();
  let silence = setTimeout(retry, silenceLimit);
  function retry() {
    clearTimeout(silence);
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    update({ connection: "offline" });
    // The server hangs up on a token that was revoked. Any answer of 401 then blanks the page.
    call("clusters").catch(() => {});
    // The random part keeps all the browsers of a restarted server from returning together.
    setTimeout(() => connect(failures + 1), Math.min(500 * 2 ** failures, maxRetryDelay) * (0.5 + Math.random() / 2));
  }
  socket.onclose = retry;
  socket.onopen = () => {
    update({ connection: "live" });
    if (failures > 0) announce("resync");
    failures = 0;
  };
  socket.onmessage = ({ data }) => {
    clearTimeout(silence);
    silence = setTimeout(retry, silenceLimit);
    const { kind, samples } = JSON.parse(data);
    if (kind === "lagged") announce("resync");
    else if (kind !== "pulse") announce(kind);
    else if (samples) announce("samples");
  };
}
