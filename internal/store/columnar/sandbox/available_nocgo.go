//go:build !cgo || !unix

package sandbox

// Available reports whether this build has DuckDB.
const Available = false
