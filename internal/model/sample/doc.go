// Package sample defines telemetry: rows of readings, the tables that they form, and the rules by which a table
// accepts a row. It does no I/O, so every storage engine shares those rules.
//
// The data model is InfluxDB's. This line is one [Row]:
//
//	gpu_readings,node=gpu01,uuid=GPU-1f power_watts=312.5,utilization_percent=97 1796032800000000000
//
// It has the name of a table, tags that say what was measured, fields with the readings, and a time. The rows of
// one table that have the same tags are a series.
//
// A row usually travels like this:
//
//  1. A reader of some format passes it to a [Sink].
//  2. [Row.Normalize] puts it in canonical form, and a [Batch] collects it with others.
//  3. [Schema.Admit] accepts or rejects it. Nobody declares tables: the schema creates them and adds columns as rows
//     need them, within [Limits].
//  4. A [Packer] encodes it for a journal or a queue on disk, and an [Unpacker] reads it back.
//
// A server handles millions of rows a second. So the code on that path reuses slices, and a row's strings may point
// into the reader's input. Whatever keeps such a string for long must clone it.
package sample
