package columnar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// DuckDB checks nothing that it reads, and a Parquet footer has no checksum at all. So the catalog
// has a checksum of each whole file, and a file is held against it before anything reads it.

const (
	// trustPeriod is how long a check holds for a file that nothing has touched.
	trustPeriod = time.Minute
	// scrubPeriod is how often files that nothing reads are checked.
	scrubPeriod = 24 * time.Hour
	// noChecksum is that of a file which was written before there were any.
	noChecksum = 0
)

// integrity is what is known of the state of one file.
type integrity struct {
	checking sync.Mutex // held while the file is read, and guards checked and passed
	checked  time.Time
	passed   fs.FileInfo // as the file was at that check, or nil if it failed

	// These two are guarded by the store's mutex.
	checksum int64
	damage   *store.Damage
}

// begin takes the checksum of a file that was just written, and that nothing else has yet.
func (i *integrity) begin(path string) (err error) {
	if i.passed, err = os.Stat(path); err == nil {
		i.checksum, err = checksumOf(path)
	}
	i.checked = time.Now()
	return err
}

// file is one of the two that a part may have.
type file struct {
	*stored
	hourly bool
}

func (p *stored) rawFile() file    { return file{p, false} }
func (p *stored) hourlyFile() file { return file{p, true} }

func (f file) name() string {
	if f.hourly {
		return f.hourlyPath()
	}
	return f.rawPath()
}

func (f file) size() int64 {
	if f.hourly {
		return f.hourlyBytes
	}
	return f.rawBytes
}

func (f file) integrity() *integrity {
	if f.hourly {
		return &f.hourlyIntegrity
	}
	return &f.rawIntegrity
}

func filesOf(parts []*stored, which func(*stored) file) (files []file) {
	for _, p := range parts {
		files = append(files, which(p))
	}
	return files
}

func checksumOf(path string) (int64, error) {
	in, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer in.Close()
	hash := xxhash.New()
	if _, err := io.Copy(hash, in); err != nil {
		return 0, err
	}
	return int64(hash.Sum64() | 1), nil // so that it is never noChecksum
}

// checkFile returns a file's checksum, or what is wrong with it.
func checkFile(path string, size, wanted int64) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	if info.Size() != size {
		return 0, fmt.Errorf("it has %d bytes, and was written with %d", info.Size(), size)
	}
	if wanted == noChecksum {
		if err := part.Check(path, size); err != nil {
			return 0, err
		}
	}
	found, err := checksumOf(path)
	if err == nil && wanted != noChecksum && found != wanted {
		return 0, errors.New("its content is not what was written")
	}
	return found, err
}

// verify returns a store.Damage if any of the files is not as it was written. The caller keeps them from being deleted.
func (s *Store) verify(ctx context.Context, files []file) error {
	for _, f := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.verifyOne(ctx, f, trustPeriod); err != nil {
			return err
		}
	}
	return nil
}

// verifyOne does not read a file that has passed within a time, and has not changed since.
func (s *Store) verifyOne(ctx context.Context, f file, within time.Duration) error {
	if f.scratch != "" {
		return nil
	}
	state, path := f.integrity(), s.path(f.name())
	state.checking.Lock()
	defer state.checking.Unlock()

	info, _ := os.Stat(path) // checkFile meets the error again
	if time.Since(state.checked) < within && isUntouched(state.passed, info) {
		return nil
	}
	s.mutex.Lock()
	wanted := state.checksum
	s.mutex.Unlock()

	found, err := checkFile(path, f.size(), wanted)
	if isShortage(err) {
		return err
	}
	state.checked, state.passed = time.Now(), info
	if err != nil {
		state.passed = nil
		return s.noteDamage(f, err)
	}

	s.mutex.Lock()
	state.checksum, state.damage = found, nil
	s.mutex.Unlock()
	if wanted == noChecksum {
		s.saveChecksum(ctx, f, found)
	}
	return nil
}

// saveChecksum does what it can. After a failure, the file is checked page by page again at the next start.
func (s *Store) saveChecksum(ctx context.Context, f file, checksum int64) {
	query := `UPDATE parts SET raw_checksum = ? WHERE id = ?`
	if f.hourly {
		query = `UPDATE parts SET hourly_checksum = ? WHERE id = ?`
	}
	_, _ = s.db.Writer.ExecContext(context.WithoutCancel(ctx), query, checksum, f.id)
}

func (f file) damage(table string, cause error) store.Damage {
	if pathError, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = pathError.Err
	}
	return store.Damage{File: f.name(), Table: table, From: time.Unix(0, f.first).UTC(), To: time.Unix(0, f.last).UTC(), Cause: cause.Error()}
}

func (s *Store) noteDamage(f file, cause error) store.Damage {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	name := ""
	for _, t := range s.tables {
		if t.id == f.table {
			name = t.name
		}
	}
	damage := f.damage(name, cause)
	if f.integrity().damage == nil {
		s.Log.Error("queries that need a file fail", "error", damage)
	}
	f.integrity().damage = &damage
	return damage
}

// Check implements store.Samples.
func (s *Store) Check(ctx context.Context) ([]store.Damage, error) {
	err := s.scrub(ctx, 0)
	return s.Usage().Damaged, err
}

// scrub checks the files that have not passed within a time.
func (s *Store) scrub(ctx context.Context, within time.Duration) error {
	for _, t := range s.all() {
		s.mutex.Lock()
		parts := append([]*stored{}, t.parts...)
		s.mutex.Unlock()
		for _, p := range parts {
			if err := s.scrubPart(ctx, p, within); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) scrubPart(ctx context.Context, p *stored, within time.Duration) error {
	s.mutex.Lock()
	isGone := p.obsolete
	p.readers++
	s.mutex.Unlock()
	defer s.release([]*stored{p})

	for _, f := range p.files() {
		if isGone || ctx.Err() != nil {
			break
		}
		if err := s.verifyOne(ctx, f, within); err != nil && !isDamage(err) {
			return err
		}
	}
	return ctx.Err()
}

// scrubLoop finds damage that no query has met yet, so that there is still a backup to go back to.
func (s *Store) scrubLoop(ctx context.Context) {
	for {
		if err := s.scrub(ctx, scrubPeriod); err != nil && ctx.Err() == nil {
			s.Log.Error("checking the files of samples", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(10 * time.Minute):
		}
	}
}

func isDamage(err error) bool { return errors.As(err, new(store.Damage)) }

// isShortage is true of an error that says nothing about the file.
func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

func isUntouched(before, now fs.FileInfo) bool {
	if before == nil || now == nil {
		return false
	}
	return os.SameFile(before, now) && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime()) && changeTime(before) == changeTime(now)
}
