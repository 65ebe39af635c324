// Package ingest takes rows from any reader to the store, the forwarding queues
// and the live bus, within a fixed amount of memory.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/bus"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// Budget is the memory that all writes under way may take together, in bytes.
const Budget = 256 << 20

// batchWeight is how much of a write is stored at a time.
const batchWeight = 8 << 20

// Intake is safe for concurrent use.
type Intake struct {
	samples  store.Samples
	forward  *forward.Forwarder
	live     *Live
	reserved atomic.Int64
	refusals refusals
	// batches are kept for use again. A sync.Pool would lose them to every collection.
	batches chan *sample.Batch

	rows, values, rejected *prometheus.CounterVec
}

// New returns an intake that counts in registry.
func New(samples store.Samples, forwarder *forward.Forwarder, events *bus.Bus, now func() time.Time, registry prometheus.Registerer) *Intake {
	in := &Intake{samples: samples, forward: forwarder, live: newLive(events, now), batches: make(chan *sample.Batch, 4)}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vector := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		registry.MustRegister(vector)
		return vector
	}
	in.rows = counter("gputally_ingest_rows_total", "Rows that were stored.", "protocol")
	in.values = counter("gputally_ingest_values_total", "Field values that were stored.", "protocol")
	in.rejected = counter("gputally_ingest_rejected_rows_total", "Rows that were not taken.", "protocol", "cause")
	for _, protocol := range Protocols {
		in.rows.WithLabelValues(protocol)
		in.values.WithLabelValues(protocol)
		for _, cause := range sample.Causes {
			in.rejected.WithLabelValues(protocol, string(cause))
		}
	}
	registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "gputally_ingest_reserved_bytes", Help: "Memory that writes under way have of their budget."},
		func() float64 { return float64(in.reserved.Load()) }))
	return in
}

// The ways in which rows come.
const (
	Influx      = "influx"
	OTLP        = "otlp"
	RemoteWrite = "remote_write"
	File        = "file"
	Local       = "local" // the server's own GPUs
	Recorder    = "recorder"
	Steps       = "steps"
)

// Protocols lists them.
var Protocols = []string{Influx, OTLP, RemoteWrite, File, Local, Recorder, Steps}

// Live returns what the intake has seen lately.
func (in *Intake) Live() *Live { return in.live }

// Write is one request or file, and its sample.Sink. Rows are stored in batches,
// so a write that fails may be stored in part; sending it again does no harm.
type Write struct {
	intake   *Intake
	ctx      context.Context
	protocol string
	batch    *sample.Batch
	reserved int64

	// Check, if it is set, sees each tidy row. Its error ends the write.
	Check func(*sample.Row) error

	Stored, Rejected int
	// Rejections are the first of those. OnReject, if it is set, gets them in their place.
	Rejections []sample.Rejection
	OnReject   func(sample.Rejection)
	// Failure is why rows could not be stored, if so.
	Failure error
}

// Begin starts a write, which must be closed.
func (in *Intake) Begin(ctx context.Context, protocol string) *Write {
	w := &Write{intake: in, ctx: ctx, protocol: protocol}
	select {
	case w.batch = <-in.batches:
	default:
		w.batch = new(sample.Batch)
	}
	return w
}

// Close gives back the write's memory.
func (w *Write) Close() {
	w.intake.reserved.Add(-w.reserved)
	w.batch.Reset()
	select {
	case w.intake.batches <- w.batch:
	default:
	}
}

// Reserve asks for more memory, and returns store.ErrBusy if there is none.
func (w *Write) Reserve(bytes int) error {
	if w.intake.reserved.Add(int64(bytes)) > Budget {
		w.intake.reserved.Add(-int64(bytes))
		return store.ErrBusy
	}
	w.reserved += int64(bytes)
	return nil
}

// ReserveRows asks for the memory of the rows that a body of some size can make.
func (w *Write) ReserveRows(bodyBytes int) error {
	const perRequest, mostPerByte = 32 << 10, 24
	return w.Reserve(perRequest + min(batchWeight*3/2, mostPerByte*bodyBytes))
}

// Add implements sample.Sink.
func (w *Write) Add(row *sample.Row) error {
	if rejection := row.Tidy(); rejection != nil {
		w.Reject(*rejection)
		return nil
	}
	if w.Check != nil {
		if err := w.Check(row); err != nil {
			return err
		}
	}
	if len(row.Fields) > 0 {
		w.batch.Add(row)
	}
	if w.batch.Weight < batchWeight {
		return nil
	}
	return w.Flush()
}

const maxNamed = 20

// Reject implements sample.Sink.
func (w *Write) Reject(r sample.Rejection) {
	if w.Rejected++; w.OnReject != nil {
		w.OnReject(r)
		return
	}
	w.Count(r.Cause, 1)
	// The store's come later than the reader's, whatever their lines.
	if place, _ := slices.BinarySearchFunc(w.Rejections, r.Line+1, func(r sample.Rejection, line int) int { return cmp.Compare(r.Line, line) }); place < maxNamed {
		w.Rejections = slices.Insert(w.Rejections[:min(len(w.Rejections), maxNamed-1)], place, r)
	}
}

// Count adds rejections to the metrics.
func (w *Write) Count(cause sample.Cause, rows int) {
	w.intake.rejected.WithLabelValues(w.protocol, string(cause)).Add(float64(rows))
}

const pause, patience = 100 * time.Millisecond, time.Minute

// Flush returns once all the rows so far are safe.
func (w *Write) Flush() error {
	if len(w.batch.Rows) == 0 {
		return nil
	}
	defer w.batch.Reset()
	in := w.intake
	taken, rejected, err := in.samples.Write(w.ctx, w.batch.Rows)
	// What has begun waits for a busy store: sent again, a long write would never end.
	for waited := time.Duration(0); errors.Is(err, store.ErrBusy) && (w.Stored > 0 || w.protocol == File || w.protocol == Recorder) && waited < patience && w.ctx.Err() == nil; waited += pause {
		time.Sleep(pause)
		taken, rejected, err = in.samples.Write(w.ctx, w.batch.Rows)
	}
	if err == nil {
		err = in.forward.Enqueue(w.ctx, taken)
	}
	if err != nil {
		w.Failure = err
		return err
	}
	in.refusals.note(rejected, in.live.now)
	for _, r := range rejected {
		w.Reject(r)
	}
	values := 0
	for i := range taken {
		values += len(taken[i].Fields)
	}
	w.Stored += len(taken)
	in.rows.WithLabelValues(w.protocol).Add(float64(len(taken)))
	in.values.WithLabelValues(w.protocol).Add(float64(values))
	in.live.add(taken)
	return w.ctx.Err()
}

// Summary says what was rejected and why. It starts as InfluxDB's message does,
// by which its clients know not to send the rows again.
func (w *Write) Summary() string {
	reasons := make([]string, len(w.Rejections))
	for i, r := range w.Rejections {
		reasons[i] = r.String()
	}
	if more := w.Rejected - len(reasons); more > 0 {
		reasons = append(reasons, "and "+words.Count(more, "more row"))
	}
	return strings.ToValidUTF8(fmt.Sprintf("partial write: %s stored, dropped=%d: %s", words.Count(w.Stored, "row"), w.Rejected, strings.Join(reasons, "; ")), "\uFFFD")
}
