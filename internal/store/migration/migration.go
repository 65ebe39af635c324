// Package migration reads the steps that bring a database's format up to date.
package migration

import (
	"errors"
	"fmt"
	"io/fs"
)

// Read reads numbered files. Each takes a database from one format version to the next.
func Read(files fs.FS) ([]string, error) {
	names, err := fs.Glob(files, "migrations/*.sql")
	migrations := make([]string, len(names))
	for i, name := range names {
		text, errRead := fs.ReadFile(files, name)
		migrations[i], err = string(text), errors.Join(err, errRead)
	}
	return migrations, err
}

// TooNew refuses a format that a later release wrote.
func TooNew(found, newest int) error {
	return fmt.Errorf("it has format %d, and this gputally reads up to %d; use a newer gputally", found, newest)
}
