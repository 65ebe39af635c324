package launch

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
)

// Tail reads the step files of a folder. What it cannot read it passes over, and
// `gputally diagnose` says why.
type Tail struct {
	dir     string
	offsets map[string]int64
	decoder step.Decoder
}

// NewTail starts at the files' beginnings or, with onlyNew, at their ends.
func NewTail(dir string, onlyNew bool) *Tail {
	t := &Tail{dir: dir, offsets: map[string]int64{}}
	if onlyNew {
		t.each(func(path string, size int64) { t.offsets[path] = size })
	}
	return t
}

func (t *Tail) each(visit func(path string, size int64)) {
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && strings.HasSuffix(entry.Name(), ".jsonl") {
			visit(filepath.Join(t.dir, entry.Name()), info.Size())
		}
	}
}

// Read visits the lines that have become whole since the last call.
func (t *Tail) Read(visit func(*step.Line)) {
	var line step.Line
	t.each(func(path string, size int64) {
		if size <= t.offsets[path] {
			return
		}
		file, err := os.Open(path)
		if err != nil {
			return
		}
		defer file.Close()
		in := bufio.NewReader(io.NewSectionReader(file, t.offsets[path], size-t.offsets[path]))
		for text, err := in.ReadBytes('\n'); err == nil; text, err = in.ReadBytes('\n') {
			if t.offsets[path] += int64(len(text)); t.decoder.Decode(text, &line) == nil {
				visit(&line)
			}
		}
	})
}
