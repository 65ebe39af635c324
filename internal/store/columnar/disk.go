package columnar

import (
	"cmp"
	"os"
	"path/filepath"
)

// maxReserve is the space that samples leave free, on all but small disks. The
// books, compaction and retention need some to make more.
const maxReserve = 256 << 20

func reserveOf(total int64) int64 { return min(maxReserve, total/10) }

func (s *Store) reserve() int64 {
	_, total := diskSpace(s.dir)
	return cmp.Or(reserveOf(total), maxReserve)
}

// lacksSpace reports whether only the reserve is left.
func (s *Store) lacksSpace() bool {
	free, total := diskSpace(s.dir)
	return free < reserveOf(total)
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
