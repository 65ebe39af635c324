import { fresh, useAnswer } from "../lib/answer.js";
import { html } from "../lib/html.js";
import { chosenWindow, during, go, here, param, paramsNamed } from "../lib/route.js";
import { count, instant } from "../lib/spell.js";
import { Card, Empty, Heading, submitted, when } from "../parts/layout.js";
import { LogLines } from "../parts/logs.js";

const limit = 100;
const fields = ["namespace", "pod", "component"];

/** The log route takes no month, so one is spelt as its two ends. @returns {Params} */
function logWindow() {
  const { month, ...others } = chosenWindow();
  const name = String(month ?? "");
  if (!name) return others;
  const [year, number] = (/^\d/.test(name) ? name : instant(Date.now())).split("-").map(Number);
  /** @param {number} later */
  const start = (later) => new Date(Date.UTC(year, number - 1 + later - Number(name === "last"))).toJSON()?.slice(0, 10) ?? name;
  return { from: start(0), to: start(1) };
}

/** The end of the page before. It overlaps, since a page may end among lines of one instant. @param {LogLine[]} lines oldest first */
function before(lines) {
  const [first, last] = [lines[0], lines[lines.length - 1]].map(({ time }) => Date.parse(time));
  return new Date(first + Number(first < last)).toJSON();
}

export function LogSearch() {
  const window = logWindow();
  /** @type {Answer<{lines: LogLine[]}>} */
  const answer = useAnswer("logs", { ...paramsNamed(["q", "tz", ...fields]), ...window, limit }, fresh.history);
  const lines = answer.data?.lines;
  const summary =
    lines &&
    (lines.length === limit ? `These are the latest ${limit} lines that match.` : `${count(lines.length, "line")} in this time range.`);
  return html`<${Heading} question="What do the logs say?" answer=${summary} />
    <form class="toolbar" key=${location.search} onSubmit=${submitted((values) => go(here(values)))}>
      <input class="grow" name="q" type="search" aria-label="Words" placeholder="Words that must all be there, such as nccl time*" defaultValue=${param("q")} />
      ${fields.map((name) => html`<input name=${name} size="12" aria-label=${name} placeholder=${name} defaultValue=${param(name)} />`)}
      <button class="primary">Search</button>
    </form>
    ${when(answer, ({ lines }) => {
      if (lines.length === 0)
        return html`<${Empty} title="No line matches">Words match whole, so end one with * to match its start. Logs arrive by OTLP or line protocol.<//>`;
      const earlier =
        lines.length === limit && html`<a class="button" href=${here(during({ from: window.from, to: before(lines) }))}>Earlier lines</a>`;
      return html`<${Card} title="Latest first" actions=${earlier}><${LogLines} lines=${lines} /><//>`;
    })}`;
}
