package table

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// Parser reads one row. Its error makes the row a problem.
type Parser func(row *Row) error

const (
	blockSize  = 256 << 10
	maxWorkers = 8 // beyond that, the one goroutine that frames is the limit
)

type batch struct {
	text    []byte
	records []record
}

// Read parses every row, in no fixed order. Each goroutine gets its own parser,
// and its own part of out to add to.
func (l *Layout) Read(out *source.Result, maxRecords int, newParser func(part *source.Result) Parser) error {
	out.Layout = append(out.Layout, l.String())
	workers := make([]worker, min(runtime.GOMAXPROCS(0), maxWorkers))
	if l.text.Whole && len(l.text.Head) < blockSize {
		workers = workers[:1]
	}
	full, empty := make(chan *batch, 2*len(workers)), make(chan *batch, 3*len(workers)+1)
	for range cap(empty) {
		empty <- new(batch)
	}
	var failed atomic.Bool
	var running sync.WaitGroup
	for i := range workers {
		w := &workers[i]
		w.Layout, w.out = l, out.Part()
		w.parse = newParser(w.out)
		running.Go(func() {
			for b := range full {
				if w.work(b); w.err != nil {
					failed.Store(true)
				}
				empty <- b
			}
		})
	}
	err := l.feed(out, maxRecords, full, empty, &failed)
	close(full)
	running.Wait()

	earliest := 0
	for i := range workers {
		w := &workers[i]
		out.Merge(w.out)
		if problem := (fleet.Problem{}); errors.As(w.err, &problem) && (earliest == 0 || problem.Line < earliest) {
			err, earliest = w.err, problem.Line
		}
	}
	return err
}

// feed cuts the text into batches of whole records.
func (l *Layout) feed(out *source.Result, maxRecords int, full, empty chan *batch, failed *atomic.Bool) error {
	l.text.Skip(l.offset)
	framer := l.newFramer()
	var carried []byte
	for count := 0; !failed.Load(); {
		b := <-empty
		b.text = append(slices.Grow(b.text[:0], max(blockSize, 2*len(carried))), carried...)
		var err error
		for n := 0; err == nil && len(b.text) < cap(b.text); b.text = b.text[:len(b.text)+n] {
			n, err = l.text.Read(b.text[len(b.text):cap(b.text)])
		}
		if err != nil && !errors.Is(err, io.EOF) {
			b.text = b.text[:bytes.LastIndexByte(b.text, '\n')+1]
		}
		var used int
		b.records, used = framer.frame(b.records[:0], block{b.text, err != nil})
		carried = append(carried[:0], b.text[used:]...)
		count += len(b.records)
		full <- b

		switch tooMany := out.CheckCount(count, maxRecords); {
		case len(carried) > stream.MaxRecord:
			return out.Errorf(framer.line, stream.TooLong)
		case tooMany != nil || errors.Is(err, io.EOF):
			return tooMany
		case err != nil:
			return stream.Failed(out, framer.line, err)
		}
	}
	return nil
}

// Crashed starts the message for a row on which a parser panicked.
const Crashed = "this row met a bug in gputally"

type worker struct {
	*Layout
	out   *source.Result
	parse Parser
	row   Row
	err   error
}

func (w *worker) work(b *batch) {
	// Nothing above this goroutine recovers, and one upload must not end a server.
	defer func() {
		if cause := recover(); cause != nil {
			w.err = w.out.Errorf(max(w.row.Line, 1), "%s: %v", Crashed, cause)
		}
	}()
	for _, rec := range b.records {
		if w.err != nil {
			return
		}
		text := b.text[rec.start:rec.end]
		if len(text) > stream.MaxRecord {
			w.err = w.out.Errorf(rec.line, stream.TooLong)
			return
		}
		if isDecoration(text) {
			continue
		}
		err := w.load(&w.row, rec, text)
		if err == nil && w.isTotal(&w.row) {
			continue
		}
		if err == nil {
			w.warnOfGuesses(rec)
			err = w.parse(&w.row)
		}
		switch {
		case err != nil && w.excuse(&w.row, text):
		case err != nil && w.isOtherHeader(&w.row):
			w.err = w.out.Errorf(rec.line, "a table with other columns starts here; give it as a file of its own")
		default:
			w.err = w.out.Done(rec.line, err)
		}
	}
}

// load cuts a record into exactly one cell for each column.
func (l *Layout) load(r *Row, rec record, text []byte) error {
	r.Line, r.unterminated = rec.line, rec.unterminated
	if n := len(text); n > 0 && text[n-1] == '\r' {
		text, r.unterminated = text[:n-1], false
	}
	if err := l.cut(r, text); err != nil {
		return err
	}
	columns := len(l.Names)
	if l.widths != nil && r.unterminated {
		return l.checkLastFixed(r, text)
	}
	if r.cells() == columns && l.trailing == 0 && !rec.joined {
		return nil
	}
	dropped := r.dropEmptyEnd(columns, l.trailing)
	switch {
	case r.cells() < columns:
		return l.miscounted(r)
	case dropped > 0:
		r.unterminated = false
	case l.trailing > 0 && r.unterminated && l.Shapes != nil:
		return ErrCutOff
	}
	if r.cells() == columns && !rec.joined {
		return nil
	}
	var err error
	if l.Shapes != nil {
		err = l.realign(r)
	} else {
		err = l.miscounted(r)
	}
	if err != nil && r.dropEmptyEnd(columns, r.cells()) > 0 && r.cells() == columns {
		return nil
	}
	return err
}

// checkLastFixed notices a last line that stops before its last value.
func (l *Layout) checkLastFixed(r *Row, text []byte) error {
	lastStart := 0
	for _, width := range l.widths[:len(l.widths)-1] {
		lastStart += width + 1
	}
	r.unterminated = len(text) < lastStart+l.widths[len(l.widths)-1]
	if r.unterminated && len(r.Cell(len(l.widths)-1)) == 0 {
		return ErrCutOff
	}
	return nil
}

// dropEmptyEnd drops up to limit empty cells from the end, down to columns.
func (r *Row) dropEmptyEnd(columns, limit int) int {
	dropped := 0
	for ; dropped < limit && r.cells() > columns && len(r.Cell(r.cells()-1)) == 0; dropped++ {
		r.starts = r.starts[:len(r.starts)-1]
	}
	return dropped
}
