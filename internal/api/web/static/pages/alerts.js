import { useState } from "preact/hooks";
import { useAnswer } from "../lib/answer.js";
import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { during, to, toJob, toJobs } from "../lib/route.js";
import { mayWrite, seesAll, session } from "../lib/session.js";
import { count, grouped, instant, span, title } from "../lib/spell.js";
import { Reviewer, reviewed } from "../parts/finding-list.js";
import { badge, Card, Choice, choiceOf, Empty, Form, Heading, Warnings, when } from "../parts/layout.js";
import { Pager, page, table } from "../parts/table.js";

const limit = 25;
const day = 86_400_000;
const states = { "": "All", firing: "Firing", pending: "Pending", silenced: "Silenced", resolved: "Resolved" };

/** @type {Record<string, "bad" | "warn">} */
const severityTones = { critical: "bad", warning: "warn" };

/** Alerts are judged on the server's own clock, which sends no news. @type {import("../lib/answer.js").Freshness} */
const freshness = { on: ["events", "verdict"], least: 5000, most: 10_000 };

export function Alerts() {
  /** @type {Answer<AlertList>} */
  const answer = useAnswer("alerts", { state: choiceOf("state", states), ...page(limit) }, freshness);
  /** @type {Answer<AlertList>} */
  const { data: firing } = useAnswer("alerts", { state: "firing", limit: 1 }, freshness);
  /** @param {AlertList} list */
  const draw = (list) => html`<div class=${seesAll() && "columns aside"}>
      <${List} list=${list} />${seesAll() && html`<div class="rows"><${Rules} rules=${list.rules} /><${Receivers} receivers=${list.receivers} /></div>`}
    </div>
    <${Warnings} warnings=${list.warnings} />`;
  return html`<${Heading} question="What needs someone now?" answer=${firing && summary(firing)} note="Rules over the live data. The time range does not apply." />${when(answer, draw)}`;
}

/** @param {AlertList} firing */
function summary({ alert_count: firing, rules }) {
  const broken = rules.filter((rule) => rule.error).length;
  const doubt = broken > 0 ? ` ${count(broken, "rule")} could not be checked.` : "";
  return (firing === 0 ? "No alert is firing." : `${count(firing, "alert")} ${firing === 1 ? "is" : "are"} firing.`) + doubt;
}

/** @param {{list: AlertList}} props */
function List({ list: { alerts, alert_count: all } }) {
  return html`<${Card} title=${count(all, "alert")} note="Open an alert to silence it." actions=${html`<${Choice} label="State" name="state" choices=${states} />`}>
    <div class="findings">${alerts.map((alert) => html`<${AlertRow} key=${alert.id} alert=${alert} />`)}</div>
    ${all === 0 && html`<${Empty} title="Nothing here">Rules are checked all the time. Add your own, and where to send them, under <code>alerts</code> in the server's configuration.<//>`}
    <${Pager} count=${all} limit=${limit} />
  <//>`;
}

/** @param {{alert: Alert}} props */
function AlertRow({ alert }) {
  const [open, setOpen] = useState(false);
  const tone = alert.state === "resolved" ? "good" : alert.state === "firing" ? severityTones[alert.severity] : "plain";
  const lasted = span(Math.max(0, (alert.resolved_at ? Date.parse(alert.resolved_at) : Date.now()) - Date.parse(alert.since)) / 1000);
  return html`<details onToggle=${() => setOpen(true)}>
    <summary class="finding">
      <span class="labels"><b>${title(alert.rule)}</b> ${alert.account && html`<span class="quiet">${alert.account}</span>`} ${badge(alert.state === "firing" ? alert.severity : alert.state, tone)}</span>
      <span class="says">${alert.summary}</span>
      <span class="figure"><b>${lasted}</b><span class="quiet">from ${instant(alert.since).slice(5, 16)}</span></span>
    </summary>
    ${open && html`<${Details} alert=${alert} />`}
  </details>`;
}

/** @param {{alert: Alert}} props */
function Details({ alert }) {
  const { description, labels, account, finding: id, since } = alert;
  // A finding may have ended by the time that its alert began.
  const window = during({ from: new Date(Date.parse(since) - day).toJSON() });
  /** @type {Answer<FindingPage>} */
  const answer = useAnswer(id && "findings", { ...window, id, status: "all" });
  const finding = answer.data?.findings[0];
  const leads = [
    id && ["the finding", to("findings", { ...window, id })],
    labels.job && [`job ${labels.job}`, toJob(labels.job, labels.cluster)],
    labels.run && [`run ${labels.run}`, to("runs", { run: labels.run })],
    labels.node && seesAll() && [`node ${labels.node}`, to("fleet", { node: labels.node })],
    account && alert.rule === "budget" && ["budgets", to("costs", { tab: "budgets" })],
    account && [`account ${account}`, toJobs({ account })],
  ];
  return html`<div class="rows evidence">
    ${description && html`<p class="notice plain">${description}</p>`}
    <div class="toolbar">${leads.map((lead) => lead && html`<a class="chip" href=${lead[1]}>${lead[0]}</a>`)}</div>
    ${alert.silence && html`<p class="quiet">Silenced by ${alert.silence.by}${alert.silence.until && ` until ${instant(alert.silence.until)}`}: ${alert.silence.reason}</p>`}
    ${mayWrite() && html`<${Silencer} key=${alert.state} alert=${alert} />`}
    ${finding && mayWrite() && html`<${Reviewer} key=${finding.status} finding=${finding} />`}
    ${finding && reviewed(finding)}
  </div>`;
}

const lengths = { "": "Until it resolves", "1h": "For an hour", "1d": "For a day", "7d": "For a week" };

/** @param {{alert: Alert}} props */
function Silencer({ alert: { id, state, silence } }) {
  /** @param {Record<string, string>} fields */
  async function begin(fields) {
    await call("alerts/silences", {}, posting({ alert: id, ...fields }));
    announce("resync");
  }
  async function end() {
    await call(`alerts/silences/${silence?.id}/end`, {}, posting({}));
    announce("resync");
  }
  // A muted finding has no silence of its own to end.
  if (state === "silenced") return silence?.id && html`<${Form} send=${end}><button>End the silence</button><//>`;
  if (state === "resolved") return null;
  return html`<${Form} send=${begin}>
    <input class="grow" name="reason" aria-label="Why it is silenced" placeholder="Why it is silenced" maxlength="1000" required autocomplete="off" />
    ${!session.user && html`<input name="by" aria-label="Silenced by" placeholder="Your name" size="12" maxlength="200" />`}
    <select name="for" aria-label="How long">${Object.entries(lengths).map(([value, label]) => html`<option value=${value}>${label}</option>`)}</select>
    <button>Silence</button>
  <//>`;
}

/** @param {{rules: AlertList["rules"]}} props */
function Rules({ rules }) {
  return html`<${Card} title="Rules">${table("Rules", rules, [
    [
      "Name",
      (rule) =>
        html`${title(rule.name)}${!rule.builtin && html` ${badge("yours")}`}${rule.error && html`<div class="failed">${rule.error}</div>`}`,
      "wraps",
    ],
    ["Firing", (rule) => (rule.error ? null : rule.firing > 0 ? html`<b>${grouped(rule.firing)}</b>` : "0"), "figure"],
  ])}<//>`;
}

/** @param {{receivers: AlertList["receivers"]}} props */
function Receivers({ receivers }) {
  const none = html`<p class="quiet">Nobody is told. Add a receiver under <code>alerts</code> in the server's configuration.</p>`;
  return html`<${Card} title="Sent to">${
    receivers.length === 0
      ? none
      : table("Receivers", receivers, [
          [
            "Name",
            ({ name, type, error }) => html`${name} <span class="quiet">${type}</span>${error && html`<div class="failed">${error}</div>`}`,
            "wraps",
          ],
          ["Unsent", ({ waiting }) => grouped(waiting), "figure"],
        ])
  }<//>`;
}
