// Package remotewrite reads Prometheus remote write 1.0. Its few messages are
// walked in place, so that a request takes no more memory than its own bytes.
package remotewrite

import (
	"errors"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gputally/gputally/internal/model/sample"
)

// ErrMalformed is a body that is not a WriteRequest. Nothing of it was read.
var ErrMalformed = errors.New("the body is not a remote write request in protobuf")

// Field numbers of prometheus.WriteRequest, TimeSeries, Label and Sample.
const (
	requestSeries = 1

	seriesLabel     = 1
	seriesSample    = 2
	seriesHistogram = 4

	labelName  = 1
	labelValue = 2

	sampleValue = 1
	sampleTime  = 2
)

// Read makes each sample a row of the table with its name, in the field "value".
// A stale marker is a NaN, and so a gap. Metadata and exemplars are not kept.
func Read(body []byte, sink sample.Sink) error {
	// A first pass finds damage, so that a request is not half stored and refused.
	for _, r := range []*reader{{}, {sink: sink}} {
		if err := each(body, func(f field) error {
			if f.number != requestSeries {
				return nil
			}
			return r.series(f.bytes)
		}); err != nil {
			return err
		}
	}
	return nil
}

type reader struct {
	sink   sample.Sink // nil while checking
	labels []sample.Tag
	row    sample.Row
}

func (r *reader) series(message []byte) error {
	name, err := r.readLabels(message)
	if err != nil {
		return err
	}
	return each(message, func(f field) error {
		if f.number == seriesHistogram && r.sink != nil {
			r.sink.Reject(sample.Rejectf(0, sample.Unsupported, "%.80q is a native histogram, which is not stored; send classic ones", name))
		}
		if f.number != seriesSample {
			return nil
		}
		var value, millis uint64
		err := each(f.bytes, func(f field) error {
			switch f.number {
			case sampleValue:
				value = f.bits
			case sampleTime:
				millis = f.bits
			}
			return nil
		})
		if err != nil || r.sink == nil {
			return err
		}
		return r.add(name, math.Float64frombits(value), int64(millis))
	})
}

func (r *reader) add(name string, value float64, millis int64) error {
	switch {
	case name == "":
		r.sink.Reject(sample.Rejectf(0, sample.BadName, "a series has no __name__"))
	case len(r.labels) > maxLabels:
		r.sink.Reject(sample.Rejectf(0, sample.TooLong, "%.80q has too many labels", name))
	case millis < sample.MinTime/sample.Millisecond || millis > sample.MaxTime/sample.Millisecond:
		r.sink.Reject(sample.Rejectf(0, sample.BadTime, "%.80q: the timestamp %d ms is not between 1970 and 2199", name, millis))
	default:
		r.row.SetMetric(name, sample.FloatValue(value))
		r.row.Tags, r.row.Time = append(r.row.Tags[:0], r.labels...), millis*sample.Millisecond
		return r.sink.Add(&r.row)
	}
	return nil
}

const maxLabels = 4096

func (r *reader) readLabels(message []byte) (name string, _ error) {
	r.labels = r.labels[:0]
	err := each(message, func(f field) error {
		if f.number != seriesLabel {
			return nil
		}
		var key, value []byte
		err := each(f.bytes, func(f field) error {
			switch f.number {
			case labelName:
				key = f.bytes
			case labelValue:
				value = f.bytes
			}
			return nil
		})
		switch {
		case r.sink == nil:
		case string(key) == "__name__":
			name = text(value)
		case len(r.labels) <= maxLabels:
			r.labels = append(r.labels, sample.Tag{Key: text(key), Value: text(value)})
		}
		return err
	})
	return name, err
}

func text(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }

type field struct {
	number protowire.Number
	bytes  []byte
	bits   uint64
}

func each(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return ErrMalformed
		}
		f := field{number: number}
		switch message = message[n:]; kind {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(message)
		case protowire.VarintType:
			f.bits, n = protowire.ConsumeVarint(message)
		case protowire.Fixed64Type:
			f.bits, n = protowire.ConsumeFixed64(message)
		default:
			n = protowire.ConsumeFieldValue(number, kind, message)
		}
		if n < 0 {
			return ErrMalformed
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[n:]
	}
	return nil
}
