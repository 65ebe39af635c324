// Package backup turns a data directory into one file, and that file back into a directory.
//
// Take makes a consistent Snapshot of the directory, Snapshot.Write streams it, and WriteFile
// saves the stream atomically. Read checks a backup, and Restore unpacks one.
//
// The file is a gzipped tar that holds a manifest and then the directory's own files. gzip's
// checksum covers all of it.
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
	// scratchDir is the folder inside the data directory that holds a snapshot.
	scratchDir = "backup.tmp"
)

// Manifest describes a backup. Its JSON is stored.
type Manifest struct {
	Format  int              `json:"format"`
	Version string           `json:"version"`
	Time    time.Time        `json:"time"`
	Samples bool             `json:"has_samples"`
	Files   map[string]int64 `json:"files"` // sizes by name
}

// Snapshot is a copy of a data directory at one moment, in a folder of its own. It must be closed.
type Snapshot struct {
	Manifest
	dir  string
	lock *flock.Flock
}

// ErrBusy says that another backup of the directory is being written.
var ErrBusy = errors.New("another backup is under way")

// Take makes a snapshot that has every write which was acknowledged before the call. A server may
// be running on the directory.
func Take(ctx context.Context, dir, version string, withSamples bool) (*Snapshot, error) {
	s := &Snapshot{
		Manifest: Manifest{
			Format:  newestFormat,
			Version: version,
			Time:    time.Now().UTC(),
			Files:   map[string]int64{},
		},
		dir:  filepath.Join(dir, scratchDir),
		lock: backupLock(dir),
	}
	if err := sqlite.CheckExists(dir); err != nil {
		return nil, err
	}
	locked, err := s.lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, ErrBusy
	}

	if err := s.copyFrom(ctx, dir, withSamples); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// copyFrom fills the snapshot's folder and its manifest from a data directory.
func (s *Snapshot) copyFrom(ctx context.Context, dir string, withSamples bool) error {
	if err := os.RemoveAll(s.dir); err != nil {
		return err
	}
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return err
	}

	// The samples are copied before the books. Every copied sample then has either its activity
	// or a dirty mark in the copied books.
	s.Samples = withSamples && hasSamples(dir)
	if s.Samples {
		if err := columnar.Snapshot(ctx, columnar.DirIn(dir), columnar.DirIn(s.dir)); err != nil {
			return err
		}
	}
	if err := sqlite.Snapshot(ctx, dir, s.dir); err != nil {
		return err
	}
	return s.listFiles()
}

func hasSamples(dir string) bool {
	_, err := os.Stat(columnar.DirIn(dir))
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *Snapshot) listFiles() error {
	return fs.WalkDir(os.DirFS(s.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		s.Files[name] = info.Size()
		return nil
	})
}

// Write streams the backup. If it fails it leaves out gzip's trailer, so that no reader can take
// the output for a whole backup.
func (s *Snapshot) Write(out io.Writer) error {
	compressor, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // Only an unknown level can fail.
	archive := tar.NewWriter(compressor)
	if err := s.writeManifest(archive); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(s.Files)) {
		if err := s.writeFile(archive, name); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return compressor.Close()
}

func (s *Snapshot) header(name string, size int64) *tar.Header {
	return &tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: s.Time}
}

func (s *Snapshot) writeManifest(archive *tar.Writer) error {
	manifest, err := json.Marshal(s.Manifest)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(s.header(manifestFile, int64(len(manifest)))); err != nil {
		return err
	}
	_, err = archive.Write(manifest)
	return err
}

func (s *Snapshot) writeFile(archive *tar.Writer, name string) error {
	file, err := os.Open(filepath.Join(s.dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(s.header(name, s.Files[name])); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if _, err := io.Copy(archive, file); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// Close removes the snapshot's folder, and lets another backup begin.
func (s *Snapshot) Close() error {
	return errors.Join(os.RemoveAll(s.dir), s.lock.Unlock())
}

// backupLock returns the lock that a backup holds on a data directory.
func backupLock(dir string) *flock.Flock {
	return flock.New(dir, flock.SetFlag(os.O_RDONLY))
}

// RemoveLeftovers deletes the snapshot that a killed backup left in a data directory. It does
// nothing while a backup is running.
func RemoveLeftovers(dir string) error {
	lock := backupLock(dir)
	locked, err := lock.TryLock()
	if err != nil || !locked {
		return err
	}
	return errors.Join(os.RemoveAll(filepath.Join(dir, scratchDir)), lock.Unlock())
}
