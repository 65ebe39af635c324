// Package backup turns a data directory into one file, and that back into a directory.
//
// The file is a gzipped tar of a manifest and then the directory's own files. gzip's checksum
// covers all of it.
package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/klauspost/compress/gzip"

	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
)

const (
	manifestFile = "gputally-backup.json"
	newestFormat = 1
	scratchDir   = "backup.tmp"
)

// Manifest describes a backup. Its JSON is stored.
type Manifest struct {
	Format  int              `json:"format"`
	Version string           `json:"version"`
	Time    time.Time        `json:"time"`
	Samples bool             `json:"has_samples"`
	Files   map[string]int64 `json:"files"`
}

// Snapshot is a data directory as it was, in a folder of its own. It must be closed.
type Snapshot struct {
	Manifest
	dir  string
	lock *flock.Flock
}

// ErrBusy says that another backup of the directory is being written.
var ErrBusy = errors.New("another backup is under way")

// Take has every write that was acknowledged before it was called. A server may be running.
func Take(ctx context.Context, dir, version string, withSamples bool) (_ *Snapshot, err error) {
	s := &Snapshot{Manifest{newestFormat, version, time.Now().UTC(), false, map[string]int64{}}, filepath.Join(dir, scratchDir), lockOf(dir)}
	if err := sqlite.Exists(dir); err != nil {
		return nil, err
	} else if locked, err := s.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, ErrBusy
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if err := errors.Join(os.RemoveAll(s.dir), os.Mkdir(s.dir, 0o700)); err != nil {
		return nil, err
	}
	// Samples come first: each has then been reduced to activity in the books, or is marked there.
	if _, errSamples := os.Stat(columnar.In(dir)); withSamples && !errors.Is(errSamples, fs.ErrNotExist) {
		s.Samples = true
		err = columnar.Snapshot(ctx, columnar.In(dir), columnar.In(s.dir))
	}
	if err == nil {
		err = sqlite.Snapshot(ctx, dir, s.dir)
	}
	if err != nil {
		return nil, err
	}
	return s, fs.WalkDir(os.DirFS(s.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			s.Files[name] = info.Size()
		}
		return err
	})
}

// Write leaves out the end of the file if it fails, so that none can take it for whole.
func (s *Snapshot) Write(out io.Writer) error {
	packer, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // the level is its own
	archive := tar.NewWriter(packer)
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: s.Time})
	}
	manifest, _ := json.Marshal(s.Manifest) // plain values
	err := begin(manifestFile, int64(len(manifest)))
	if err == nil {
		_, err = archive.Write(manifest)
	}
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		file, err := os.Open(filepath.Join(s.dir, name))
		if err != nil {
			return err
		}
		if err = begin(name, s.Files[name]); err == nil {
			_, err = io.Copy(archive, file)
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return packer.Close()
}

// Close removes the snapshot's folder.
func (s *Snapshot) Close() error { return errors.Join(os.RemoveAll(s.dir), s.lock.Unlock()) }

// lockOf returns the lock that a backup holds on a data directory.
func lockOf(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

// RemoveLeftovers deletes what a backup that was killed has left in a data directory.
func RemoveLeftovers(dir string) error {
	lock := lockOf(dir)
	if locked, err := lock.TryLock(); err != nil || !locked {
		return err
	}
	return errors.Join(os.RemoveAll(filepath.Join(dir, scratchDir)), lock.Unlock())
}
