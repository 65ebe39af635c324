package launch

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
)

// Tail reads the step files in a folder as they grow. It silently skips what it cannot read, which
// `gputally diagnose` can explain.
type Tail struct {
	dir string
	// offsets has how many bytes of each file have been read, by path.
	offsets map[string]int64
	decoder step.Decoder
}

// NewTail returns a Tail that starts at the beginning of each file or, with onlyNew, at its present end.
func NewTail(dir string, onlyNew bool) *Tail {
	t := &Tail{dir: dir, offsets: map[string]int64{}}
	if onlyNew {
		for path, size := range t.stepFiles {
			t.offsets[path] = size
		}
	}
	return t
}

// stepFiles yields the path and the size of each step file.
func (t *Tail) stepFiles(yield func(path string, size int64) bool) {
	entries, _ := os.ReadDir(t.dir) // The folder may not exist yet.
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".jsonl") {
			continue
		}
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if !yield(filepath.Join(t.dir, entry.Name()), info.Size()) {
			return
		}
	}
}

// Read visits the lines that have been completed since the last call. A line is valid only during its visit.
func (t *Tail) Read(visit func(*step.Line)) {
	for path, size := range t.stepFiles {
		if size > t.offsets[path] {
			t.readFile(path, size, visit)
		}
	}
}

func (t *Tail) readFile(path string, size int64, visit func(*step.Line)) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	offset := t.offsets[path]
	unread := bufio.NewReader(io.NewSectionReader(file, offset, size-offset))
	var line step.Line
	for {
		text, err := unread.ReadBytes('\n')
		if err != nil {
			return // An unfinished line is read again next time.
		}
		t.offsets[path] += int64(len(text))
		if t.decoder.Decode(text, &line) == nil {
			visit(&line)
		}
	}
}
