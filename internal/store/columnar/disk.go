package columnar

import (
	"os"
	"path/filepath"
)

// maxReserve is the space that samples leave free, on all but small disks. The
// books, compaction and retention need some to make more.
const maxReserve = 256 << 20

// lacksSpace reports whether writing that many bytes would eat into the reserve.
func (s *Store) lacksSpace(bytes int64) bool {
	free, total := diskSpace(s.dir)
	return total > 0 && free-bytes < min(maxReserve, total/10)
}

// scratchRoot is where queries keep their files: elsewhere, if this disk is full,
// so that what is stored can still be read.
func (s *Store) scratchRoot() string {
	if s.lacksSpace(0) {
		return os.TempDir()
	}
	return filepath.Join(s.dir, scratchDir)
}
