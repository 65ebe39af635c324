import { instant } from "../lib/format.js";
import { html } from "../lib/html.js";
import { table } from "./table.js";

/** @param {LogLine} line */
function sourceOf({ namespace, pod, component, container }) {
  return [namespace, pod ?? component, container].filter(Boolean).join("/");
}

/**
 * Shows log lines, latest first.
 * @param {{lines: LogLine[]}} props
 */
export function LogLines({ lines }) {
  return html`<div class="logs">
    ${table("Log lines", lines.toReversed(), [
      ["Time", (line) => instant(line.time)],
      ["From", sourceOf],
      ["Message", (line) => line.message ?? "", "prose code"],
    ])}
  </div>`;
}
