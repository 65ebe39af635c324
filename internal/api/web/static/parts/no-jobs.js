import { html } from "../lib/html.js";
import { filters } from "../lib/route.js";
import { Empty, seeSetUp } from "./layout.js";

/** Says that no job matches, and what to do about it. */
export function NoJobs() {
  const remedy = filters().length > 0 ? "Remove a filter, or choose" : "Choose";
  return html`<${Empty} title="No jobs in this time range">
    ${remedy} another range at the top.${seeSetUp("To add records")}
  <//>`;
}
