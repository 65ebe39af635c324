// Package migration reads and applies the numbered SQL files that bring a database's format up to
// date. The format version is the number of files that have been applied. Each engine stores that
// number in its own way, and commits it together with the file's changes.
//
// A library would not make this smaller. With goose v3.30, keeping the version in SQLite's user_version
// took an adapter of 45 lines to replace the 10 of Apply, and added 1.2 MB to a stripped binary, which
// the agent would carry too. On PostgreSQL it could not share the pgx transaction that starts a term.
package migration

import (
	"fmt"
	"io/fs"
)

// Read returns the scripts in the migrations folder, in the order of their names. Each takes a
// database from one format version to the next.
func Read(files fs.FS) ([]string, error) {
	names, err := fs.Glob(files, "migrations/*.sql")
	if err != nil {
		return nil, err
	}
	scripts := make([]string, len(names))
	for i, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		scripts[i] = string(text)
	}
	return scripts, nil
}

// Apply calls run for each script that a database of some format lacks, with the format that the
// script leads to. It stops at the first error.
func Apply(scripts []string, format int, run func(script string, newFormat int) error) error {
	for next := format + 1; next <= len(scripts); next++ {
		if err := run(scripts[next-1], next); err != nil {
			return fmt.Errorf("upgrading to format %d: %w", next, err)
		}
	}
	return nil
}

// TooNew returns the error for a format that a later release wrote.
func TooNew(found, newest int) error {
	return fmt.Errorf("it has format %d, and this gputally reads up to %d; use a newer gputally", found, newest)
}
