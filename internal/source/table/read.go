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

// Parser reads one row. If it returns an error, the row is reported as a problem.
type Parser func(row *Row) error

const (
	blockSize = 256 << 10
	// With more than maxWorkers, the one goroutine that finds the ends of records could not keep up.
	maxWorkers = 8
)

// batch is a block of text and the records in it.
type batch struct {
	text    []byte
	records []record
}

// batchQueue passes batches to the workers, and back again so that their memory is reused.
type batchQueue struct {
	full, empty chan *batch
	// failed is set once a worker has refused the file.
	failed atomic.Bool
}

// newBatchQueue makes enough batches for each worker to have one in hand and two waiting, while one more is filled.
func newBatchQueue(workers int) *batchQueue {
	q := &batchQueue{
		full:  make(chan *batch, 2*workers),
		empty: make(chan *batch, 3*workers+1),
	}
	for range cap(q.empty) {
		q.empty <- new(batch)
	}
	return q
}

// Read parses every row, in no fixed order. It calls newParser once for each goroutine, with that goroutine's own part
// of out. A file with more than maxRecords rows is refused, unless that is 0.
func (l *Layout) Read(out *source.Result, maxRecords int, newParser func(part *source.Result) Parser) error {
	out.Layout = append(out.Layout, l.String())
	workers := make([]worker, l.workerCount())
	queue := newBatchQueue(len(workers))
	var running sync.WaitGroup
	for i := range workers {
		part := out.Part()
		w := &workers[i]
		*w = worker{Layout: l, out: part, parse: newParser(part)}
		running.Go(func() { w.run(queue) })
	}
	feedErr := l.feed(queue, out, maxRecords)
	close(queue.full)
	running.Wait()

	for i := range workers {
		out.Merge(workers[i].out)
	}
	if err := earliestError(workers); err != nil {
		return err
	}
	return feedErr
}

func (l *Layout) workerCount() int {
	if l.text.Whole && len(l.text.Head) < blockSize {
		return 1
	}
	return min(runtime.GOMAXPROCS(0), maxWorkers)
}

// earliestError returns the error with the lowest line, so that the outcome does not depend on which worker was faster.
func earliestError(workers []worker) error {
	var earliest error
	earliestLine := 0
	for i := range workers {
		problem, failed := errors.AsType[fleet.Problem](workers[i].err)
		if failed && (earliestLine == 0 || problem.Line < earliestLine) {
			earliest = workers[i].err
			earliestLine = problem.Line
		}
	}
	return earliest
}

// feed reads the text, and queues it in batches of complete records.
func (l *Layout) feed(queue *batchQueue, out *source.Result, maxRecords int) error {
	l.text.Skip(l.firstOffset)
	framer := l.newFramer()
	var incomplete []byte // the start of a record that the last block did not finish
	count := 0
	for !queue.failed.Load() {
		b := <-queue.empty
		readErr := b.fill(l.text, incomplete)
		var used int
		b.records, used = framer.frame(b.records[:0], block{text: b.text, final: readErr != nil})
		incomplete = append(incomplete[:0], b.text[used:]...)
		count += len(b.records)
		queue.full <- b

		if len(incomplete) > stream.MaxRecord {
			return out.Errorf(framer.line, stream.TooLong)
		}
		if err := out.CheckCount(count, maxRecords); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return stream.Failed(out, framer.line, readErr)
		}
	}
	return nil
}

// fill sets the batch's text to prefix and what follows it in the file. If a read fails, the text keeps only its
// complete lines.
func (b *batch) fill(in io.Reader, prefix []byte) error {
	buffer := slices.Grow(b.text[:0], max(blockSize, 2*len(prefix)))
	text, err := stream.Fill(in, append(buffer, prefix...))
	if err != nil && !errors.Is(err, io.EOF) {
		text = text[:bytes.LastIndexByte(text, '\n')+1]
	}
	b.text = text
	return err
}
