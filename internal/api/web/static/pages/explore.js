import { useEffect, useState } from "preact/hooks";
import { fresh, useAnswer } from "../lib/answer.js";
import { download, posting } from "../lib/api.js";
import { dialect } from "../lib/dialect.js";
import { html } from "../lib/html.js";
import { announce } from "../lib/live.js";
import { go, here, param } from "../lib/route.js";
import { hasSamples } from "../lib/session.js";
import { count, instant } from "../lib/spell.js";
import { Action, Card, changed, Empty, Heading, submitted, Tabs, when } from "../parts/layout.js";
import { isNumber, ResultChart } from "../parts/result-chart.js";
import { Pager, pageOf, table } from "../parts/table.js";
import { LogSearch } from "./log-search.js";

const rowsPerPage = 100;
const maxTables = 100;

export function ExplorePage() {
  if (!hasSamples()) {
    return html`<${Heading} question="Explore" /><${Empty} title="This build has no sample store">SQL and logs need ClickHouse, or a gputally that was built with cgo.<//>`;
  }
  return html`<${Tabs} views=${{ SQL: Query, Logs: LogSearch }} />`;
}

function Query() {
  const sql = param("sql") || Object.values(dialect().examples)[0];
  /** @type {Answer<Result>} */
  const answer = useAnswer("sql", {}, fresh.never, { sql });
  /** @param {Record<string, string>} fields */
  const run = (fields) => (fields.sql === sql ? announce("resync") : go(here({ sql: fields.sql })));
  /** @param {KeyboardEvent & {currentTarget: HTMLTextAreaElement}} event */
  const press = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.currentTarget.form?.requestSubmit();
  /** @param {string} format */
  const save = (format) => html`<${Action} run=${() => download("sql", { format: format.toLowerCase() }, posting({ sql }))}>${format}<//>`;
  // The message of a wrong query points at the place, so it needs its lines.
  const wrong = !answer.loading && answer.error?.status === 400 && html`<pre class="failed" role="alert">${answer.error.message}</pre>`;
  return html`<${Heading} question="What else do you want to know?" answer="Ask the samples, jobs and holds in SQL." note=${`One SELECT in ${dialect().name}'s dialect. The time range does not apply.`} />
    <div class="columns aside">
      <div class="rows">
        <form class="card" onSubmit=${submitted(run)}>
          <textarea key=${sql} name="sql" aria-label="SQL" rows="5" spellcheck=${false} required defaultValue=${sql} onKeyDown=${press}></textarea>
          <div class="toolbar">
            <button class="primary">Run</button><span class="quiet grow">Ctrl+Enter</span>
            ${Object.entries(dialect().examples).map(([name, text]) => html`<a class="chip" href=${here({ sql: text })}>${name}</a>`)}
          </div>
        </form>
        <${Card} title="Result" note=${answer.data && count(answer.data.rows.length, "row")} actions=${answer.data && html`${save("CSV")}${save("Parquet")}`}>
          ${wrong || when(answer, (result) => html`<${ResultChart} result=${result} /><${Rows} result=${result} />`)}
        <//>
      </div>
      <${Schema} query=${sql} />
    </div>`;
}

/** @param {{result: Result}} props */
function Rows({ result: { columns, types, rows } }) {
  if (rows.length === 0) return html`<${Empty} title="No rows">The query ran, and nothing matched it.<//>`;
  /** @param {unknown} value @param {string} type */
  function text(value, type) {
    if (value === null) return html`<i class="missing">null</i>`;
    if (type.startsWith("TIMESTAMP") && Date.parse(String(value))) return instant(String(value));
    return html`<span>${typeof value === "object" ? JSON.stringify(value) : String(value)}</span>`;
  }
  return html`${table(
    "Result",
    pageOf(rows, rowsPerPage),
    columns.map((name, i) => [name, (row) => text(row[i], types[i]), isNumber(types[i]) ? "figure" : ""]),
  )}<${Pager} count=${rows.length} limit=${rowsPerPage} />`;
}

/** The tables that the query names are open. @param {{query: string}} props */
function Schema({ query }) {
  const [text, setText] = useState("");
  // Each key that is typed would otherwise start a query.
  const [typed, setTyped] = useState("");
  useEffect(() => {
    const timer = setTimeout(setText, 250, typed);
    return () => clearTimeout(timer);
  }, [typed]);
  const sql = dialect().tables(text, maxTables);
  /** @type {Answer<{rows: [string, [string, string][]][]}>} */
  const answer = useAnswer("sql", {}, fresh.never, { sql });
  return html`<${Card} title="Tables" note=${answer.data?.rows.length === maxTables && `The first ${maxTables}`}>
    <input type="search" aria-label="Find a table" placeholder="Find a table" onInput=${changed(setTyped)} />
    ${when(
      answer,
      ({ rows }) =>
        html`<div class="schema">${rows.map(
          ([name, columns]) => html`<details key=${name} open=${query.split(/\W+/).includes(name)}><summary>${name}</summary><ul>
          ${columns.map(([column, type]) => html`<li>${column}<span class="quiet">${type.toLowerCase().replace(" with time zone", "")}</span></li>`)}
          <li><a href=${here({ sql: `SELECT * FROM "${name.replaceAll('"', '""')}" LIMIT 100` })}>Show 100 rows</a></li>
        </ul></details>`,
        )}</div>`,
    )}
  <//>`;
}
