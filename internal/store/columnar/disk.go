package columnar

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/gputally/gputally/internal/store/sqlitefile"
)

// maxReserve is the space that samples leave free, on all but small disks. The
// books, compaction and retention need some to make more.
const maxReserve = 256 << 20

// workingRoom is for a flush, a merge and a query at once, which are no smaller on a small disk.
const workingRoom = 16 << 20

func reserveOf(total int64) int64 { return min(maxReserve, max(total/10, workingRoom), total/3) }

func (s *Store) reserve() int64 {
	_, total := sqlitefile.DiskSpace(s.dir)
	return cmp.Or(reserveOf(total), maxReserve)
}

// lacksSpace reports whether only the reserve is left.
func (s *Store) lacksSpace() bool {
	free, total := sqlitefile.DiskSpace(s.dir)
	return free < reserveOf(total)
}

// roomToFlush is the weight of records that can be made into files now. Those are
// written before the records go, so on a full disk the journal first gives up its slack.
func (s *Store) roomToFlush(ctx context.Context) int64 {
	free, total := sqlitefile.DiskSpace(s.dir)
	if total == 0 || free >= flushWeight {
		return flushWeight
	}
	_ = s.db.Shrink(ctx) // a smaller flush may fit all the same
	free, _ = sqlitefile.DiskSpace(s.dir)
	return min(flushWeight, max(free, leastFlushWeight))
}

func (s *Store) journalBytes() (bytes int64) {
	for _, suffix := range []string{"", "-wal"} {
		if info, err := os.Stat(filepath.Join(s.dir, catalogFile+suffix)); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// scratchRoot is where queries keep their files: elsewhere, if this disk is full,
// so that what is stored can still be read.
func (s *Store) scratchRoot() string {
	if s.lacksSpace() {
		return os.TempDir()
	}
	return filepath.Join(s.dir, scratchDir)
}
