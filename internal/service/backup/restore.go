package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// restoredNames are the files and folders that a restore puts in a data directory.
var restoredNames = []string{sqlite.FormatFile, columnar.DirIn(""), sqlite.BooksFile}

// Restore unpacks a backup into a directory that is empty, missing, or left by an unfinished restore.
//
// The files are first staged in a folder, and are put in place only if check accepts that folder.
// Until they all are, a marker file keeps a server from taking the directory for empty books.
func Restore(in io.Reader, dir string, check func(staged string) error) (_ *Manifest, err error) {
	if err := checkEmpty(dir); err != nil {
		return nil, err
	}
	lock, err := sqlite.Lock(dir)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	// A server may have started and stopped before the lock was taken.
	if err := checkEmpty(dir); err != nil {
		return nil, err
	}

	wasHalfRestored := sqlite.IsHalfRestored(dir)
	marker := filepath.Join(dir, sqlite.RestoringFile)
	if err := errors.Join(os.WriteFile(marker, nil, 0o600), syncPath(dir)); err != nil {
		return nil, err
	}
	manifest, err := unpack(in, dir, check)
	// Input that is no backup at all leaves the directory as it was found.
	isUntouched := errors.Is(err, errNotABackup) && !wasHalfRestored
	if err == nil || isUntouched {
		err = errors.Join(err, os.Remove(marker), syncPath(dir))
	}
	return manifest, err
}

// checkEmpty refuses a directory that holds anything which a restore must not overwrite.
func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	allowed := []string{sqlite.LockFile, "lost+found"}
	if sqlite.IsHalfRestored(dir) {
		allowed = slices.Concat(allowed, restoredNames, []string{sqlite.RestoringFile, sqlite.StagingDir})
	}
	for _, entry := range entries {
		if !slices.Contains(allowed, entry.Name()) {
			return fmt.Errorf("%s is not empty, and was left as it is; "+
				"name a new directory, or move this one away", dir)
		}
	}
	return nil
}

// unpack removes what an earlier restore left, stages the backup, and moves it into place.
func unpack(in io.Reader, dir string, check func(staged string) error) (_ *Manifest, err error) {
	for _, name := range append([]string{sqlite.StagingDir}, restoredNames...) {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}

	// The staging folder is inside dir, which may be a mount point: a rename cannot cross disks.
	staged := filepath.Join(dir, sqlite.StagingDir)
	defer func() { err = errors.Join(err, os.RemoveAll(staged)) }()
	manifest, err := Read(in, func(name string, content io.Reader) error {
		return createFile(filepath.Join(staged, name), content)
	})
	if err != nil {
		return nil, err
	}
	if err := check(staged); err != nil {
		return nil, err
	}
	if err := syncAll(staged); err != nil {
		return nil, err
	}

	for _, name := range restoredNames {
		if name == columnar.DirIn("") && !manifest.Samples {
			continue
		}
		if err := os.Rename(filepath.Join(staged, name), filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	return manifest, syncPath(dir)
}

func createFile(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func syncAll(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, syncPath(path))
	})
}

// syncPath flushes a file or a folder to disk.
func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
