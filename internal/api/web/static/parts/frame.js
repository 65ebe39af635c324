// What is around every page.

import { setToken, token } from "../lib/api.js";
import { switchTheme, theme } from "../lib/colours.js";
import { html } from "../lib/html.js";
import { go, here, pageName, param, to, toJob } from "../lib/route.js";
import { seesAll, session } from "../lib/session.js";
import { pages } from "../pages/index.js";
import { Action, link, submitted } from "./layout.js";
import { WindowPicker } from "./window.js";

const connections = {
  connecting: ["plain", "Connecting"],
  live: ["good", "Live"],
  offline: ["bad", "Reconnecting"],
};

const shownPages = () => pages.filter((page) => seesAll() || !page.ofAllAccounts);

/** @param {string} path */
const icon = (path) => html`<svg class="icon" viewBox="0 0 20 20" aria-hidden="true"><path d=${path} /></svg>`;

/** A phone has room for the first word. @param {string} title */
function named(title) {
  const [first, ...more] = title.split(" ");
  return html`<span>${first}<span class="more"> ${more.join(" ")}</span></span>`;
}

export const Brand = () => html`<a class="brand" href=${to("")}><img src="static/icon.svg" alt="" width="22" height="22" />gputally</a>`;

/** @param {{children: Children}} props */
export function Frame({ children }) {
  const [tone, state] = connections[session.connection];
  /** @param {Record<string, string>} fields */
  const search = ({ q }) => go(seesAll() || !q ? to("jobs", { q }) : toJob(q));
  async function signOut() {
    if (session.user) {
      const response = await fetch("auth/logout", { method: "POST" }).catch(() => null);
      if (!response?.ok) throw new Error("You are still signed in, because the server could not end the session. Try again.");
    }
    setToken("");
    location.reload();
  }
  return html`<a class="skip" href="#content">Skip to the page</a>
    <nav class="side" aria-label="Pages">
      <${Brand} />
      <div class="pages">${shownPages().map(
        (page) =>
          html`<a href=${to(page.name)} aria-current=${page.name === pageName() ? "page" : undefined}>${icon(page.icon)}${named(page.title)}</a>`,
      )}</div>
      <div class="tools">
        <button type="button" onClick=${switchTheme}>${theme() === "dark" ? "Light" : "Dark"} theme</button>
        ${(token() || session.user) && html`<${Action} run=${signOut}>Sign out<//>`}
        <button type="button" class="keys" popovertarget="keys">Keys</button>
        <a href="api/openapi.json">API</a>
      </div>
      <${Keys} />
    </nav>
    <div class="sheet">
      <header class="top">
        <form role="search" key=${param("q")} onSubmit=${submitted(search)}>
          <input id="search" name="q" type="search" aria-label="Search" aria-keyshortcuts="/" autocomplete="off"
            placeholder=${seesAll() ? "Find a job, user or node" : "A job's id"} defaultValue=${pageName() === "jobs" ? param("q") : ""} />
        </form>
        ${session.simulated && html`<b class="simulated" title="This is gputally serve --demo. No GPU, job or price here is real.">Simulated data</b>`}
        <span class="connection ${tone}" role="status">${state}</span>
        <${WindowPicker} />
      </header>
      <main id="content" tabindex="-1">
        ${
          session.connection === "offline" &&
          html`<p class="notice warn" role="status">The live connection is lost, so figures may be stale. This page catches up by itself once the server is back.</p>`
        }
        ${param("rate") && html`<${WhatIf} />`}
        ${children}
      </main>
    </div>`;
}

function WhatIf() {
  const rate = `${param("rate")} ${param("currency") || "USD"}`;
  const isOfRealPrices = pageName() === "costs" && ["budgets", "periods"].includes(param("tab"));
  const text = isOfRealPrices
    ? `other pages price every GPU-hour at ${rate}. Budgets and invoices always have the real prices.`
    : `every GPU-hour is priced at ${rate} here. This is not what anyone owes.`;
  return html`<p class="notice warn" role="status"><b>What-if:</b> ${text} ${link(here({ rate: "", currency: "" }), "Use the real prices")}</p>`;
}

function Keys() {
  const keys = [
    ["/", "Search"],
    ...shownPages().map((page) => [`g ${page.key}`, page.title]),
    ["← → ↑ ↓ Enter", "Read a chart or a heat map"],
    ["?", "This list"],
  ];
  return html`<div id="keys" popover="auto"><h2>Keys</h2><dl>${keys.map(
    ([pressed, effect]) => html`<dt>${pressed.split(" ").map((key) => html`<kbd>${key}</kbd>`)}</dt><dd>${effect}</dd>`,
  )}</dl></div>`;
}

/** A slash searches, and g followed by a page's key goes there. */
export function listenForKeys() {
  let before = "";
  document.addEventListener("keydown", (event) => {
    if (
      event.ctrlKey ||
      event.metaKey ||
      event.altKey ||
      (event.target instanceof Element && event.target.matches("input, textarea, select"))
    )
      return;
    const page = before === "g" && shownPages().find(({ key }) => key === event.key);
    before = event.key;
    if (page) {
      go(to(page.name));
    } else if (event.key === "?") {
      document.getElementById("keys")?.togglePopover();
    } else if (event.key === "/") {
      event.preventDefault();
      document.getElementById("search")?.focus();
    }
  });
}
