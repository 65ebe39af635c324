// The SQL that differs between the two sample stores.

import { session } from "./session.js";

/**
 * @typedef {object} Dialect
 * @property {string} name
 * @property {Record<string, string>} examples queries by their titles
 * @property {(text: string, limit: number) => string} tables returns a query for the tables whose names contain
 *   the text. Each row has a table's name and a list of its columns with their types. Hourly summaries come last.
 */

/** @param {string} day an expression for the day on which a job started */
const examplesWith = (day) => ({
  "GPU-hours by account": [
    "SELECT account, round(sum(gpu_seconds) / 3600) AS gpu_hours",
    "FROM jobs GROUP BY account ORDER BY gpu_hours DESC LIMIT 20",
  ].join("\n"),
  "Jobs started each day": [
    `SELECT ${day} AS day, count(*) AS jobs`,
    "FROM jobs WHERE started IS NOT NULL GROUP BY day ORDER BY day",
  ].join("\n"),
  "Hottest nodes": [
    "SELECT node, max(temperature_celsius) AS celsius",
    "FROM gpu_readings WHERE ts > now() - INTERVAL 1 HOUR GROUP BY node ORDER BY celsius DESC LIMIT 20",
  ].join("\n"),
});

/** @type {Dialect} */
const duckdb = {
  name: "DuckDB",
  examples: examplesWith("date_trunc('day', started)"),
  tables(text, limit) {
    const escaped = text.replaceAll("'", "''");
    return `SELECT table_name, list([column_name, data_type] ORDER BY ordinal_position)
      FROM information_schema.columns
      WHERE contains(lower(table_name), lower('${escaped}'))
      GROUP BY 1 ORDER BY ends_with(table_name, '_hourly'), 1 LIMIT ${limit}`;
  },
};

/** @type {Dialect} */
const clickhouse = {
  name: "ClickHouse",
  examples: examplesWith("toStartOfDay(assumeNotNull(started), 'UTC')"),
  tables(text, limit) {
    const escaped = text.replaceAll(/['\\]/g, "\\$&");
    return `SELECT table_name,
        arraySort((_, place) -> place, groupArray([column_name, data_type]), groupArray(ordinal_position))
      FROM information_schema.columns
      WHERE position(lower(table_name), lower('${escaped}')) > 0
      GROUP BY table_name ORDER BY table_name LIKE '%hourly', table_name LIMIT ${limit}`;
  },
};

/** Returns the dialect of the server's sample store. */
export const dialect = () => (session.sources?.sql_dialect === "clickhouse" ? clickhouse : duckdb);
