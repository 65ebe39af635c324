import { useState } from "preact/hooks";
import { html } from "../lib/html.js";
import { chosenWindow, during, encode, go, here, param } from "../lib/route.js";
import { shownZone } from "../lib/spell.js";
import { changed, submitted } from "./layout.js";

const presets = {
  "month=this": "This month",
  "month=last": "Last month",
  "since=24h": "Last 24 hours",
  "since=7d": "Last 7 days",
  "since=30d": "Last 30 days",
  "range=all": "All records",
};

const zones = [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])];

/** Chooses the time range and the zone of every page. */
export function WindowPicker() {
  const [open, setOpen] = useState(false);
  const chosen = encode(chosenWindow()) || "range=all";
  const custom = param("month") || (param("since") && `Last ${param("since")}`) || `${param("from") || "…"} to ${param("to") || "now"}`;
  /** @param {Params} changes */
  function apply(changes) {
    setOpen(false);
    go(here(changes));
  }
  /** @param {string} value */
  const pick = (value) => apply(during(Object.fromEntries(new URLSearchParams(value))));
  /** @param {Record<string, string>} fields */
  const take = ({ month, from, to, tz }) => apply({ tz, ...(month || from || to ? during(from || to ? { from, to } : { month }) : {}) });
  return html`<div class="window" onKeyDown=${(/** @type {KeyboardEvent} */ event) => event.key === "Escape" && setOpen(false)}>
    <select name="window" aria-label="Time range" value=${chosen} onChange=${changed(pick)}>
      ${Object.entries({ [chosen]: custom.replaceAll("T", " "), ...presets }).map(([value, text]) => html`<option key=${value} value=${value}>${text}</option>`)}
    </select>
    <button type="button" aria-expanded=${open} title="Another range or zone" onClick=${() => setOpen(!open)}>${shownZone()} ▾</button>
    ${
      open &&
      html`<form class="popup" onSubmit=${submitted(take)}>
        <label>Month <input name="month" type="month" placeholder="YYYY-MM" /></label>
        <label>Or from <input name="from" type="datetime-local" /></label>
        <label>To <input name="to" type="datetime-local" /></label>
        <label>Zone <input name="tz" list="zones" defaultValue=${param("tz")} placeholder="the server's" /></label>
        <datalist id="zones">${zones.map((name) => html`<option value=${name} />`)}</datalist>
        <button class="primary">Apply</button>
      </form>`
    }
  </div>`;
}
