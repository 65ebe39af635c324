// The building blocks of pages: headings, cards, figures, notices and tabs.

import { Failure } from "../lib/api.js";
import { instant, title } from "../lib/format.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { filters, here, pageName, param, to } from "../lib/route.js";
import { seesAllAccounts, session } from "../lib/session.js";

/**
 * Shows the question that a page answers, and the answer.
 * @param {{question: string, answer?: Children, note?: Children, children?: Children}} props
 */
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

/**
 * Shows a row of headline figures. Entries that are false or null are skipped.
 * @param {{stats: (Stat | false | null)[]}} props
 */
export function Stats({ stats }) {
  return html`<dl class="stats">${stats.map((stat) => stat && html`<${StatItem} ...${stat} />`)}</dl>`;
}

/** @param {Stat} props */
function StatItem({ name, value, unit, note, href }) {
  const suffix = unit && html` <small>${unit}</small>`;
  const figure = isMissing(value) ? markMissing(value) : html`${value}${suffix}`;
  return html`<div>
    <dt>${name}</dt>
    <dd class="value">${href ? link(href, figure) : figure}</dd>
    ${note && html`<dd class="quiet">${note}</dd>`}
  </div>`;
}

/** @param {unknown} value */
const isMissing = (value) => value === null || value === undefined || value === "unknown" || value === "unpriced";

/**
 * Styles an unknown or unpriced value so that it cannot be taken for a figure. Other values pass through.
 * @param {Children} value
 */
export function markMissing(value) {
  if (!isMissing(value)) return value;
  return html`<i class="missing">${value ?? "unknown"}</i>`;
}

/**
 * @param {string} href
 * @param {Children} content
 */
export const buttonLink = (href, content) => html`<a class="button" href=${href}>${content}</a>`;

/**
 * @param {string} href
 * @param {Children} content
 */
export const chipLink = (href, content) => html`<a class="chip" href=${href}>${content}</a>`;

/**
 * Returns a paragraph of secondary text.
 * @param {Children} content
 */
export const remark = (content) => html`<p class="quiet">${content}</p>`;

/** @param {Children[]} items */
export const listItems = (items) => items.map((item) => html`<li>${item}</li>`);

/** @param {Children[]} items */
export const commaSeparated = (items) => items.map((item, i) => html`${i > 0 && ", "}${item}`);

export const Loading = () => html`<p class="loading" aria-busy="true">Loading…</p>`;

/**
 * @param {string} href
 * @param {Children} content
 */
export const link = (href, content) => html`<a href=${href}>${content}</a>`;

/**
 * @param {Children} text
 * @param {"good" | "bad" | "warn" | "plain"} [tone]
 */
export const badge = (text, tone = "plain") => html`<span class="badge ${tone}">${text}</span>`;

/**
 * Draws an answer once it has arrived, and says so while it is loading, stale or refused.
 * @template T
 * @param {Answer<T>} answer
 * @param {(data: T) => Children} draw
 */
export function showAnswer({ data, error, loading, at }, draw) {
  if (data === null) {
    return error && !loading ? html`<${RequestError} error=${error} />` : html`<${Loading} />`;
  }
  const spinner = loading && html`<span class="busy" aria-busy="true"></span>`;
  const staleNotice =
    error &&
    html`<p class="notice warn" role="status"><b>Stale:</b> this is as of ${instant(at)}. ${error.message}</p>`;
  return html`${spinner}${staleNotice}${draw(data)}`;
}

/** @param {{error: import("../lib/api.js").Failure}} props */
function RequestError({ error: { status, message } }) {
  return html`<p class="notice bad" role="alert"><span>${message}</span> ${remedyFor(status)}</p>`;
}

/** @param {number} status of a failed request */
function remedyFor(status) {
  switch (status) {
    case 400:
      return link(`?page=${encodeURIComponent(param("page"))}`, "Clear the window and filters");
    case 403:
      return "Sign in with a token for all accounts to see this.";
    case 404:
      return link(to(param("page")), "Back to the list");
    case 501:
      return null;
    default:
      return html`<button type="button" onClick=${() => announce("resync")}>Try again</button>`;
  }
}

/** @param {{title: string, children?: Children}} props */
export function Empty({ title, children }) {
  return html`<div class="empty"><b>${title}</b>${children && html`<p>${children}</p>`}</div>`;
}

/** @param {{warnings: string[], open?: boolean}} props */
export function Warnings({ warnings, open }) {
  // The top of every page already says that the data is simulated.
  const shown = warnings.filter((text) => !(session.simulated && text.includes("is simulated")));
  if (shown.length === 0) return null;
  return html`<details class="notice remarks" open=${open || shown.length < 3}>
    <summary>Before you rely on this (${shown.length})</summary>
    <ul>${listItems(shown)}</ul>
  </details>`;
}

/**
 * Shows links that each set a URL parameter to one value. The first choice is the default.
 * @param {object} props
 * @param {string} props.label
 * @param {string} props.name the name of the parameter
 * @param {Record<string, string>} props.choices the links' texts by value
 * @param {string} [props.look] a CSS class
 * @param {string} [props.chosen]
 * @param {(params: Params) => string} [props.address]
 */
export function Choice({ label, name, choices, look = "segments", chosen = choiceOf(name, choices), address = here }) {
  const links = Object.entries(choices).map(([value, text]) => {
    const current = value === chosen ? "true" : undefined;
    return html`<a href=${address({ [name]: value })} aria-current=${current}>${text}</a>`;
  });
  return html`<div class=${look} role="group" aria-label=${label}>${links}</div>`;
}

/**
 * Shows the view that the URL names in lower case, or else the first.
 * @param {{views: Record<string, () => Children>}} props
 */
export function Tabs({ views }) {
  const choices = Object.fromEntries(Object.keys(views).map((name) => [name.toLowerCase(), name]));
  const chosenName = choices[choiceOf("tab", choices)];
  /** @param {Params} tab */
  const address = (tab) => to(pageName(), { ...tab, where: filters() });
  return html`
    <${Choice} look="tabs" label="Views" name="tab" choices=${choices} address=${address} />
    <${views[chosenName]} />`;
}

/**
 * Returns a URL parameter if it is one of the choices, or else the first choice.
 * @param {string} name
 * @param {object} choices
 */
export function choiceOf(name, choices) {
  const value = param(name);
  return Object.hasOwn(choices, value) ? value : Object.keys(choices)[0];
}

/**
 * Returns a sentence that ends with a link to Set-up, for users who can open that page.
 * @param {string} start
 */
export const seeSetUp = (start) => seesAllAccounts() && html` ${start}, see ${link(to("setup"), "Set-up")}.`;
