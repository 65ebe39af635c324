package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// draftPattern matches the temporary name of a backup that is still being written.
const draftPattern = ".gputally-draft-*"

// WriteFile gives a file its name only once write has succeeded and the file is on disk.
//
// If the file system supports unnamed files, the file has no name at all until then, so a killed
// process leaves nothing. Otherwise the next backup into the folder removes the abandoned draft.
func WriteFile(name string, write func(io.Writer) error) error {
	dir := filepath.Dir(name)
	removeAbandonedDrafts(dir)

	draft, err := os.CreateTemp(dir, draftPattern)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()

	// The lock keeps other backups from removing the draft. If the file system has no locks, they
	// cannot lock it either, and so leave it alone.
	lock := flock.New(draft.Name())
	defer lock.Close()
	_, _ = lock.TryLock()

	// An unnamed file cannot be linked over an existing one, so it takes the draft's name first.
	out := draft
	if unnamed, err := createUnnamed(dir); err == nil {
		defer unnamed.Close()
		out = unnamed
		if err := os.Remove(draft.Name()); err != nil {
			return err
		}
	}
	if err := errors.Join(write(out), out.Sync()); err != nil {
		return err
	}
	if out != draft {
		if err := giveName(out, draft.Name()); err != nil {
			return fmt.Errorf("naming %s: %w", name, err)
		}
	}
	if err := os.Rename(draft.Name(), name); err != nil {
		return err
	}
	return syncPath(dir)
}

// removeAbandonedDrafts removes the drafts that no process has locked. It ignores errors.
func removeAbandonedDrafts(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		isDraft, _ := filepath.Match(draftPattern, entry.Name())
		if !isDraft || !entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		lock := flock.New(path, flock.SetFlag(os.O_RDWR))
		if locked, _ := lock.TryLock(); locked {
			_ = os.Remove(path)
		}
		_ = lock.Close()
	}
}
