// The timeline of a job: a lane for its phases, and one for each attempt and each finding.

import { clock, duration, title } from "../lib/format.js";
import { html } from "../lib/html.js";
import { backgroundOf, cssPercent, Legend } from "./bars.js";
import { kindName } from "./finding-list.js";
import { Card } from "./layout.js";

/** @type {Record<string, string>} */
const phaseTones = {
  "between attempts": "unallocated",
  waiting: "unavailable",
  queued: "kind-3",
  submitting: "kind-7",
  pending: "idle",
  starting: "starting",
  running: "active",
  suspended: "kind-6",
};

/** @param {{job: Timeline, attempts: Attempt[], findings: Finding[]}} props */
export function JobTimeline({ job: { phases, seconds }, attempts, findings }) {
  const firstTime = phases[0].from;
  const lastTime = phases[phases.length - 1].to;
  const startMs = Date.parse(firstTime);
  const endMs = Date.parse(lastTime);
  const lengthMs = endMs - startMs;

  /**
   * Draws the part of an interval that is within the timeline. A missing time stands for the timeline's end.
   * @param {string} name
   * @param {string | null | undefined} from
   * @param {string | null | undefined} to
   */
  function segment(name, from, to) {
    const fromMs = Math.max(Date.parse(from ?? lastTime), startMs);
    const toMs = Math.min(Date.parse(to ?? lastTime), endMs);
    const style = {
      ...backgroundOf(phaseTones[name] ?? "wasted"),
      left: cssPercent(fromMs - startMs, lengthMs),
      width: cssPercent(toMs - fromMs, lengthMs),
    };
    return toMs > fromMs && html`<span title="${name}, ${duration((toMs - fromMs) / 1000)}" style=${style}></span>`;
  }

  /**
   * @param {Attempt} attempt
   * @param {number} i
   */
  function attemptLane({ id, submit, start, end, points }, i) {
    // The time point T7, if the scheduler gave it, is when the job's own code began to run.
    const runningFrom = points?.T7 ?? start;
    // Retries share an id, and are numbered. Pods are named by their own ids.
    const isRetry = id === attempts.at(i - 1)?.id;
    return html`
      <span>${isRetry ? `Attempt ${i + 1}` : id}</span>
      <div class="lane">
        ${segment("pending", submit, start ?? end)}
        ${segment("starting", start, runningFrom)}
        ${segment("running", runningFrom, end)}
      </div>`;
  }

  /** @param {Finding} finding */
  const findingLane = ({ kind, from, to }) => html`
    <span class="failed">${kindName(kind)}</span>
    <div class="lane">${segment(kindName(kind), from, to)}</div>`;

  const legend = Object.entries(seconds).map(([name, length]) => ({
    name: title(name),
    tone: phaseTones[name],
    text: duration(length),
  }));
  return html`<${Card} title="Timeline">
    <div class="lanes">
      <span><b>The job</b></span>
      <div class="lane">${phases.map((phase) => segment(phase.name, phase.from, phase.to))}</div>
      ${attempts.length > 1 && attempts.map(attemptLane)}
      ${findings.map(findingLane)}
      <div class="ends quiet">
        <span>${clock(firstTime)}</span>
        <span>${duration(lengthMs / 1000)}</span>
        <span>${clock(lastTime)}</span>
      </div>
    </div>
    <${Legend} parts=${legend} />
  <//>`;
}
