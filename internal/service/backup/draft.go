package backup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// draftPattern names a backup that is not yet whole.
const draftPattern = ".gputally-draft-*"

// WriteFile gives a file its name only once write has succeeded and the file is on disk.
//
// Where the file system can, the file has no name at all until then, so a process that is killed
// leaves nothing. Elsewhere the next backup into the folder removes what was left.
func WriteFile(name string, write func(io.Writer) error) error {
	dir := filepath.Dir(name)
	removeAbandonedDrafts(dir)

	draft, err := os.CreateTemp(dir, draftPattern)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	lock := flock.New(draft.Name())
	defer lock.Close()
	_, _ = lock.TryLock() // a file system with no locks has no drafts removed either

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
	return sync(dir)
}

// removeAbandonedDrafts does what it can. A draft that another process is writing is locked.
func removeAbandonedDrafts(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if isDraft, _ := filepath.Match(draftPattern, entry.Name()); !isDraft || !entry.Type().IsRegular() {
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
