import { html } from "../lib/html.js";
import { instant } from "../lib/spell.js";
import { table } from "./table.js";

/** Latest first. @param {{lines: LogLine[]}} props */
export function LogLines({ lines }) {
  return html`<div class="logs">${table("Log lines", lines.toReversed(), [
    ["Time", (line) => instant(line.time)],
    ["From", (line) => [line.namespace, line.pod ?? line.component, line.container].filter(Boolean).join("/")],
    ["Message", (line) => line.message ?? "", "prose code"],
  ])}</div>`;
}
