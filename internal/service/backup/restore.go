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

// restoredNames are what a restore puts in a data directory.
var restoredNames = []string{sqlite.FormatFile, columnar.In(""), sqlite.BooksFile}

// Restore fills a directory that is empty, not there, or left by a restore that did not finish.
// Nothing is put in place until check has passed the folder that it is given. Until all is in
// place the directory is marked, so that no server takes it for empty books.
func Restore(in io.Reader, dir string, check func(staged string) error) (_ *Manifest, err error) {
	if err := checkEmpty(dir); err != nil {
		return nil, err
	}
	lock, err := sqlite.Lock(dir)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", dir, err)
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := checkEmpty(dir); err != nil { // a server may have come and gone meanwhile
		return nil, err
	}

	again := sqlite.IsHalfRestored(dir)
	mark := filepath.Join(dir, sqlite.RestoringFile)
	if err := errors.Join(os.WriteFile(mark, nil, 0o600), sync(dir)); err != nil {
		return nil, err
	}
	manifest, err := unpack(in, dir, check)
	if err == nil || errors.Is(err, errNoBackup) && !again {
		err = errors.Join(err, os.Remove(mark), sync(dir))
	}
	return manifest, err
}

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
			return fmt.Errorf("%s is not empty, and was left as it is; name a new directory, or move this one away", dir)
		}
	}
	return nil
}

func unpack(in io.Reader, dir string, check func(staged string) error) (_ *Manifest, err error) {
	for _, name := range append([]string{sqlite.StagingDir}, restoredNames...) {
		if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}

	// It is inside, since dir may be a disk of its own.
	staged := filepath.Join(dir, sqlite.StagingDir)
	defer func() { err = errors.Join(err, os.RemoveAll(staged)) }()
	manifest, err := Read(in, func(name string, content io.Reader) error { return writeFile(filepath.Join(staged, name), content) })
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
		if name == columnar.In("") && !manifest.Samples {
			continue
		}
		if err := os.Rename(filepath.Join(staged, name), filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	return manifest, sync(dir)
}

func writeFile(path string, content io.Reader) error {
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
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, sync(path)) })
}

func sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
