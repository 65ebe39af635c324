// What pages are built of.

import { useRef, useState } from "preact/hooks";
import { messageOf } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { filters, here, pageName, param, to } from "../lib/route.js";
import { seesAll, session } from "../lib/session.js";
import { instant } from "../lib/spell.js";

/** The question that a page answers, and the answer. @param {{question: string, answer?: Children, note?: Children, children?: Children}} props */
export function Heading({ question, answer, note, children }) {
  return html`<div class="heading">
    <div>
      <h1>${question}</h1>
      <p class="answer">${answer}</p>
      ${note && html`<p class="quiet">${note}</p>`}
    </div>
    ${children}
  </div>`;
}

/** @param {{title: string, note?: Children, actions?: Children, children: Children}} props */
export function Card({ title, note, actions, children }) {
  return html`<section class="card">
    <header>
      <div><h2>${title}</h2>${note && html`<p class="quiet">${note}</p>`}</div>
      ${actions && html`<div class="actions">${actions}</div>`}
    </header>
    ${children}
  </section>`;
}

/** @typedef {{name: string, value: Children, unit?: string | null, note?: Children, href?: string}} Stat */

/** @param {{stats: (Stat | false | null)[]}} props */
export function Stats({ stats }) {
  return html`<dl class="stats">${stats.map((stat) => {
    if (!stat) return null;
    const value = isMissing(stat.value) ? known(stat.value) : html`${stat.value}${stat.unit && html` <small>${stat.unit}</small>`}`;
    return html`<div>
      <dt>${stat.name}</dt>
      <dd class="value">${stat.href ? html`<a href=${stat.href}>${value}</a>` : value}</dd>
      ${stat.note && html`<dd class="quiet">${stat.note}</dd>`}
    </div>`;
  })}</dl>`;
}

/** @param {unknown} value */
const isMissing = (value) => value === null || value === undefined || value === "unknown" || value === "unpriced";

/** Sets what is not known apart from any figure. @param {Children} value */
export const known = (value) => (isMissing(value) ? html`<i class="missing">${value ?? "unknown"}</i>` : value);

/** @param {string} href @param {Children} content */
export const link = (href, content) => html`<a href=${href}>${content}</a>`;

/** @param {Children} text @param {"good" | "bad" | "warn" | "plain"} [tone] */
export const badge = (text, tone = "plain") => html`<span class="badge ${tone}">${text}</span>`;

/**
 * Draws an answer once it is there, and says so while it is awaited, stale or refused.
 * @template T
 * @param {Answer<T>} answer
 * @param {(data: T) => Children} draw
 */
export function when({ data, error, loading, at }, draw) {
  const busy = loading && html`<span class="busy" aria-busy="true"></span>`;
  if (data === null) {
    return error && !loading ? html`<${Trouble} error=${error} />` : html`<p class="loading" aria-busy="true">Loading…</p>`;
  }
  const stale = error && html`<p class="notice warn" role="status"><b>Stale:</b> this is as of ${instant(at)}. ${error.message}</p>`;
  return html`${busy}${stale}${draw(data)}`;
}

/** @param {{error: import("../lib/api.js").Failure}} props */
function Trouble({ error: { status, message } }) {
  const remedies = {
    400: link(`?page=${encodeURIComponent(param("page"))}`, "Clear the window and filters"),
    403: "Sign in with a token for all accounts to see this.",
    404: link(to(param("page")), "Back to the list"),
    501: null,
  };
  const retry = html`<button type="button" onClick=${() => announce("resync")}>Try again</button>`;
  return html`<p class="notice bad" role="alert"><span>${message}</span> ${status in remedies ? Reflect.get(remedies, status) : retry}</p>`;
}

/** @param {{title: string, children?: Children}} props */
export function Empty({ title, children }) {
  return html`<div class="empty"><b>${title}</b>${children && html`<p>${children}</p>`}</div>`;
}

/** @param {{warnings: string[], open?: boolean}} props */
export function Warnings({ warnings: all, open }) {
  const warnings = all.filter((text) => !(session.simulated && text.includes("is simulated"))); // the top of every page says so
  return (
    warnings.length > 0 &&
    html`<details class="notice remarks" open=${open || warnings.length < 3}>
      <summary>Before you rely on this (${warnings.length})</summary>
      <ul>${warnings.map((text) => html`<li>${text}</li>`)}</ul>
    </details>`
  );
}

/**
 * Links that each set one parameter. The first choice is the default.
 * @param {{label: string, name: string, choices: Record<string, string>, look?: string, chosen?: string, address?: (params: Params) => string}} props
 */
export function Choice({ label, name, choices, look = "segments", chosen = choiceOf(name, choices), address = here }) {
  return html`<div class=${look} role="group" aria-label=${label}>${Object.entries(choices).map(
    ([value, text]) => html`<a href=${address({ [name]: value })} aria-current=${value === chosen ? "true" : undefined}>${text}</a>`,
  )}</div>`;
}

/** Shows the view that the URL names in lower case, or else the first. @param {{views: Record<string, () => Children>}} props */
export function Tabs({ views }) {
  const choices = Object.fromEntries(Object.keys(views).map((name) => [name.toLowerCase(), name]));
  /** @param {Params} tab */
  const address = (tab) => to(pageName(), { ...tab, where: filters() });
  return html`<${Choice} look="tabs" label="Views" name="tab" choices=${choices} address=${address} /><${views[choices[choiceOf("tab", choices)]]} />`;
}

/** @param {string} name @param {object} choices */
export const choiceOf = (name, choices) => (Object.hasOwn(choices, param(name)) ? param(name) : Object.keys(choices)[0]);

/** A button for something that takes time and may fail. @param {{run: () => Promise<unknown>, done?: string, look?: string, children: Children}} props */
export function Action({ run, done, look, children }) {
  const [state, setState] = useState({ busy: false, said: "", failed: false });
  async function click() {
    setState({ busy: true, said: "", failed: false });
    await run().then(
      () => setState({ busy: false, said: done ?? "", failed: false }),
      (error) => setState({ busy: false, said: messageOf(error), failed: true }),
    );
  }
  return html`<button type="button" class=${look} disabled=${state.busy} onClick=${click} onBlur=${() => state.failed || setState({ ...state, said: "" })}>
      ${(!state.failed && state.said) || children}
    </button>${state.failed && html`<span class="failed" role="alert">${state.said}</span>`}`;
}

/**
 * Fields to send, which say why if that fails. They are not sent twice at once.
 * @param {{send: (fields: Record<string, string>) => Promise<unknown>, look?: string, children: Children}} props
 */
export function Form({ send, look = "toolbar", children }) {
  const [failure, setFailure] = useState("");
  const isSending = useRef(false);
  /** @param {Record<string, string>} fields */
  async function take(fields) {
    if (isSending.current) return;
    isSending.current = true;
    setFailure("");
    await send(fields).catch((error) => setFailure(messageOf(error)));
    isSending.current = false;
  }
  /** The second click of two may land on a button that the first put there. @param {MouseEvent} event */
  function ignoreDoubleClick(event) {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
  }
  return html`<form class=${look} onSubmit=${submitted(take)} onClick=${ignoreDoubleClick}>
    ${children}${failure && html`<span class="failed" role="alert">${failure}</span>`}
  </form>`;
}

/** Asks for the name to sign with, unless the reader has signed in. */
export const NameField = () =>
  !session.user && html`<input name="by" aria-label="Your name" placeholder="Your name" size="12" maxlength="200" required />`;

/** A sentence that ends with a link to Set-up, for readers who can open that. @param {string} start */
export const seeSetUp = (start) => seesAll() && html` ${start}, see ${link(to("setup"), "Set-up")}.`;

/** A command to copy. It is never run. @param {{text: string}} props */
export function Command({ text }) {
  /** @param {Event} event */
  const selectAll = (event) => getSelection()?.selectAllChildren(/** @type {Node} */ (event.currentTarget));
  // Browsers keep the clipboard from pages that come over plain HTTP from another machine.
  const copy = () => navigator.clipboard?.writeText(text) ?? Promise.reject(new Error("Click the command, and copy it with the keyboard."));
  return html`<div class="command"><code onClick=${selectAll}>${text.split(/( )/).map((word) => (word === " " ? word : html`<span>${word}</span>`))}</code><${Action} look="small" run=${copy} done="Copied">Copy<//></div>`;
}

/** Makes a form hand over its fields, and not load a page. @param {(fields: Record<string, string>) => unknown} take */
export const submitted = (take) => (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const fields = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget), event.submitter);
  take(Object.fromEntries([...fields].map(([name, value]) => [name, String(value).trim()])));
};

/** @param {(value: string) => unknown} take */
export const changed = (take) => (/** @type {Event} */ event) => take(/** @type {HTMLInputElement} */ (event.currentTarget).value.trim());
