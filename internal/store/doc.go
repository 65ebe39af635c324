// Package store defines what a server keeps, as interfaces that each storage engine implements.
//
// There are two stores. The books ([Books]) hold the small amount of data that bills are made of:
// the log of events, price books, closed months, tokens and GPU activity. The samples ([Samples])
// hold telemetry and logs, which are large, expire, and can be queried with SQL.
//
// The folders below are:
//
//	sqlite      the books in a local file, which is the default
//	postgres    the books in PostgreSQL, shared by a leader and its standbys
//	stored      the row formats that both of those use
//	columnar    the samples in local Parquet files, which is the default
//	clickhouse  the samples on a ClickHouse cluster
//	sqlitefile  durable SQLite files with page checksums
//	migration   numbered schema migrations
//	storetest   the test suites that every engine must pass
package store
