import { session } from "./session.js";

/** @param {string} day an expression for the day on which a job started */
const examplesWith = (day) => ({
  "GPU-hours by account":
    "SELECT account, round(sum(gpu_seconds) / 3600) AS gpu_hours\nFROM jobs GROUP BY account ORDER BY gpu_hours DESC LIMIT 20",
  "Jobs started each day": `SELECT ${day} AS day, count(*) AS jobs\nFROM jobs WHERE started IS NOT NULL GROUP BY day ORDER BY day`,
  "Hottest nodes":
    "SELECT node, max(temperature_celsius) AS celsius\nFROM gpu_readings WHERE ts > now() - INTERVAL 1 HOUR GROUP BY node ORDER BY celsius DESC LIMIT 20",
});

/** @typedef {{name: string, examples: Record<string, string>, tables: (text: string, limit: number) => string}} Dialect */

/** Each table whose name has some text comes with its columns and their types. @type {Record<string, Dialect>} */
const dialects = {
  duckdb: {
    name: "DuckDB",
    examples: examplesWith("date_trunc('day', started)"),
    tables: (text, limit) => `SELECT table_name, list([column_name, data_type] ORDER BY ordinal_position) FROM information_schema.columns
      WHERE contains(lower(table_name), lower('${text.replaceAll("'", "''")}')) GROUP BY 1 ORDER BY ends_with(table_name, '_hourly'), 1 LIMIT ${limit}`,
  },
  clickhouse: {
    name: "ClickHouse",
    examples: examplesWith("toStartOfDay(assumeNotNull(started), 'UTC')"),
    tables: (
      text,
      limit,
    ) => `SELECT table_name, arraySort((_, place) -> place, groupArray([column_name, data_type]), groupArray(ordinal_position))
      FROM information_schema.columns WHERE position(lower(table_name), lower('${text.replaceAll(/['\\]/g, "\\$&")}')) > 0
      GROUP BY table_name ORDER BY table_name LIKE '%hourly', table_name LIMIT ${limit}`,
  },
};

/** The SQL of the server's sample store. */
export const dialect = () => dialects[session.sources?.sql_dialect ?? "duckdb"];
