import { call, posting } from "../lib/api.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { param, to, toJob, toJobs } from "../lib/route.js";
import { mayWrite, seesAll, session } from "../lib/session.js";
import { clock, hours, instant, money, title } from "../lib/spell.js";
import { badge, Form, known } from "./layout.js";

/** @type {Record<string, string>} */
const kindNames = {
  idle: "Idle holder",
  stranded: "Stranded GPUs",
  fault: "Lost to a fault",
  imbalance: "Uneven work",
  network: "Slow network",
};

/** @param {string} kind */
export const kindName = (kind) => kindNames[kind] ?? title(kind);

/** @param {Finding} finding */
export const toFinding = ({ id }) => to("findings", { id });

/** What was lost, in money if it has a price. @param {Loss} loss @param {string | null} currency */
export const lossOf = (loss, currency) => (loss.cost === null ? `${hours(loss.gpu_seconds)} GPU-hours` : money(loss.cost, currency));

/** @param {Finding} finding */
function labels(finding) {
  const { job, owner, summary } = finding;
  const unnamed = job && !summary.includes(`Job ${job.id}`) && ` · job ${job.id}`;
  return html`<span class="labels"><b>${kindName(finding.kind)}</b> <span class="quiet">${owner}${unnamed}</span>
    ${finding.ongoing_since && badge("ongoing", "bad")}${finding.status !== "open" && badge(finding.status)}</span>`;
}

/** @param {Finding} finding @param {string | null} currency */
function amount(finding, currency) {
  return html`<span class="figure"><b>${known(money(finding.cost, currency))}</b><span class="quiet">${hours(finding.gpu_seconds)} GPU-hours</span></span>`;
}

/** Each leads to its evidence. @param {{found: FindingPage}} props */
export function FindingLinks({ found: { findings, currency } }) {
  return html`<div class="findings spread">${findings.map(
    (finding) =>
      html`<a class="finding" href=${toFinding(finding)}>${labels(finding)}<span class="says">${finding.summary}</span>${amount(finding, currency)}</a>`,
  )}</div>`;
}

/** Each opens to its evidence, and can be reviewed. @param {{found: FindingPage}} props */
export function FindingList({ found: { findings, currency } }) {
  return html`<div class="findings">${findings.map(
    (finding) => html`<details key=${finding.id} open=${finding.id === param("id")}>
      <summary class="finding">${labels(finding)}<span class="says">${finding.summary}</span>${amount(finding, currency)}</summary>
      <${Evidence} finding=${finding} />
    </details>`,
  )}</div>`;
}

/** @param {{finding: Finding}} props */
function Evidence({ finding }) {
  const { job, run, account } = finding;
  const leads = [
    job && [`job ${job.id}`, toJob(job.id, job.cluster)],
    run && [`run ${run}`, to("runs", { run })],
    account && [`account ${account}`, toJobs({ account })],
    finding.kind === "stranded" && ["queues", to("jobs", { tab: "queues" })],
    ...(seesAll() ? finding.nodes.slice(0, 8) : []).map((node) => [`node ${node}`, to("fleet", { node })]),
    finding.id !== param("id") && ["link to this finding", toFinding(finding)],
  ];
  return html`<div class="rows evidence">
    <p class="notice plain"><b>Next step:</b> ${finding.next_step}</p>
    <ul><li>From ${clock(finding.from)} to ${clock(finding.to)}. Cause: ${finding.cause}.</li>${finding.evidence.map((text) => html`<li>${text}</li>`)}</ul>
    <div class="toolbar">${leads.map((lead) => lead && html`<a class="chip" href=${lead[1]}>${lead[0]}</a>`)}</div>
    ${mayWrite() && html`<${Reviewer} key=${finding.status} finding=${finding} />`}
    ${reviewed(finding)}
  </div>`;
}

/** @param {Finding} finding */
export function reviewed({ review }) {
  if (!review) return null;
  const [done, by] = [review.status === "open" ? "Reopened" : title(review.status), review.by === "unknown" ? "" : ` by ${review.by}`];
  return html`<p class="quiet">${done} ${instant(review.at)}${by}${review.reason && `: ${review.reason}`}</p>`;
}

const verbs = { acknowledged: "Acknowledge", muted: "Mute", open: "Reopen" };

/** Its buttons keep their places, so that a second click cannot undo the first. @param {{finding: Finding}} props */
export function Reviewer({ finding: { id, status: present } }) {
  /** @param {Record<string, string>} fields */
  async function review(fields) {
    await call("findings/reviews", {}, posting({ id, ...fields }));
    announce("resync");
  }
  return html`<${Form} send=${review}>
    <input class="grow" name="reason" aria-label="Reason" placeholder="Why, for whoever reads this next" maxlength="1000" required autocomplete="off" />
    ${!session.user && html`<input name="by" aria-label="Your name" placeholder="Your name" size="12" maxlength="200" />`}
    ${Object.entries(verbs).map(([status, verb]) => html`<button name="status" value=${status} disabled=${status === present} formnovalidate=${status === "open"}>${verb}</button>`)}
  <//>`;
}
