// Tells pages when to ask again. The WebSocket carries only news of changes, so a
// page that has missed some catches up by asking once.

import { call, postJSON, token } from "./api.js";
import { update } from "./session.js";

/** @typedef {"events" | "samples" | "verdict" | "resync"} News */

const silenceLimitMs = 10_000;
const firstRetryDelayMs = 500;
const maxRetryDelayMs = 10_000;

/** @type {Set<(news: News) => void>} */
const listeners = new Set();

/**
 * @param {(news: News) => void} listener
 * @returns {() => void} a function that ends the subscription
 */
export function subscribe(listener) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** @param {News} news "resync" makes everything ask again at once */
export function announce(news) {
  for (const listener of [...listeners]) listener(news);
}

function openSocket() {
  const address = new URL("ws?topics=events,verdict,pulse", document.baseURI);
  address.protocol = address.protocol.replace("http", "ws");
  // A browser cannot set headers on a WebSocket, so the token is sent as a subprotocol, in hexadecimal.
  const bytes = new TextEncoder().encode(token());
  const hexToken = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return new WebSocket(address, hexToken ? ["gputally", `bearer.${hexToken}`] : []);
}

/** @param {number} failures */
function retryDelayMs(failures) {
  const backoff = Math.min(firstRetryDelayMs * 2 ** failures, maxRetryDelayMs);
  // Jitter keeps all the browsers of a restarted server from reconnecting at once.
  return backoff * (0.5 + Math.random() / 2);
}

/** @param {{kind: News | "lagged" | "pulse", samples?: number}} message */
function handleMessage({ kind, samples }) {
  switch (kind) {
    case "lagged":
      announce("resync");
      break;
    case "pulse":
      if (samples) announce("samples");
      break;
    default:
      announce(kind);
  }
}

/**
 * Connects to the server, and reconnects for as long as the page is open.
 * @param {number} [failures] how many connections in a row have failed
 */
export function connect(failures = 0) {
  const socket = openSocket();
  let silenceTimer = setTimeout(reconnect, silenceLimitMs);
  function reconnect() {
    clearTimeout(silenceTimer);
    socket.onopen = null;
    socket.onmessage = null;
    socket.onclose = null;
    socket.close();
    update({ connection: "offline" });
    // The server also hangs up when the token is revoked. This request then gets a 401, which blanks the page.
    call("clusters").catch(() => {});
    setTimeout(() => connect(failures + 1), retryDelayMs(failures));
  }
  socket.onclose = reconnect;
  socket.onopen = () => {
    update({ connection: "live" });
    if (failures > 0) announce("resync");
    failures = 0;
  };
  socket.onmessage = ({ data }) => {
    clearTimeout(silenceTimer);
    silenceTimer = setTimeout(reconnect, silenceLimitMs);
    handleMessage(JSON.parse(data));
  };
}

/**
 * Sends a change to the server, and then makes the page reload its data.
 * @param {string} path
 * @param {unknown} body
 */
export async function postAndRefresh(path, body) {
  await call(path, {}, postJSON(body));
  announce("resync");
}
