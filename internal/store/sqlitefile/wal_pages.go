package sqlitefile

import (
	"hash/crc32"
	"sync"

	sqlite3 "modernc.org/sqlite/lib"
)

// These are from SQLite's file format. A write-ahead log is a header and then frames, each of which is
// a frame header and a page.
const (
	logSuffix        = "-wal"
	logHeaderBytes   = 32
	frameHeaderBytes = 24
)

// logChecker remembers the checksums of the pages that this process has written to a write-ahead log,
// and checks them when they are read back. The log has checksums of its own, but SQLite looks at them
// only after a crash.
type logChecker struct {
	path string
	// users counts the connections that have the log open. It is guarded by logCheckersMutex.
	users int

	mutex sync.Mutex
	// frames is keyed by the offset of each frame's page.
	frames map[int64]frame
}

// frame is what was written to one frame of a log.
type frame struct {
	header  [frameHeaderBytes]byte
	sum     uint32
	hasPage bool
}

var (
	logCheckersMutex sync.Mutex
	// logCheckers has the checker of each log that this process has open, by path.
	logCheckers = map[string]*logChecker{}
)

// openLogChecker returns the checker that all connections to a log share.
func openLogChecker(path string) *logChecker {
	logCheckersMutex.Lock()
	defer logCheckersMutex.Unlock()
	checker := logCheckers[path]
	if checker == nil {
		checker = &logChecker{path: path, frames: map[int64]frame{}}
		logCheckers[path] = checker
	}
	checker.users++
	return checker
}

func (c *logChecker) close() {
	logCheckersMutex.Lock()
	defer logCheckersMutex.Unlock()
	c.users--
	if c.users == 0 {
		delete(logCheckers, c.path)
	}
}

func (c *logChecker) write(file rawFile, data []byte, offset int64) int32 {
	c.remember(data, offset)
	return file.write(data, offset)
}

// remember notes a write. SQLite writes a frame's header and its page separately.
func (c *logChecker) remember(data []byte, offset int64) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch {
	case offset == 0: // The log starts over.
		c.frames = map[int64]frame{}
	case len(data) == frameHeaderBytes:
		pageOffset := offset + frameHeaderBytes
		written := c.frames[pageOffset]
		written.header = [frameHeaderBytes]byte(data)
		c.frames[pageOffset] = written
	default:
		written := c.frames[offset]
		written.sum = crc32.Checksum(data, castagnoli)
		written.hasPage = isPage(data)
		c.frames[offset] = written
	}
}

func (c *logChecker) read(file rawFile, data []byte, offset int64) int32 {
	code := file.read(data, offset)
	if !isPage(data) {
		return code
	}
	if code == sqlite3.SQLITE_IOERR_SHORT_READ {
		return sqlite3.SQLITE_CORRUPT
	}
	if code != sqlite3.SQLITE_OK {
		return code
	}

	c.mutex.Lock()
	written := c.frames[offset]
	c.mutex.Unlock()
	if !written.hasPage || written.sum == crc32.Checksum(data, castagnoli) {
		return sqlite3.SQLITE_OK
	}
	// If the frame's header has changed too, another process has written a new page here since.
	if !file.has(written.header[:], offset-frameHeaderBytes) {
		return sqlite3.SQLITE_OK
	}
	return sqlite3.SQLITE_CORRUPT
}
