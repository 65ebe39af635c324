// Package remotewrite reads Prometheus remote write 1.0. It walks the few kinds of protobuf message in place instead of
// decoding them, so a request takes no more memory than its own bytes.
package remotewrite

import (
	"errors"
	"math"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// ErrMalformed is returned for a body that is not a WriteRequest. None of its samples have been read.
var ErrMalformed = errors.New("the body is not a remote write request in protobuf")

// These are the field numbers of the messages WriteRequest, TimeSeries, Label and Sample.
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

const maxLabels = 4096

// Read turns each sample into a row of the table that has the metric's name, with the one field "value". A stale marker
// is a NaN, and so becomes a gap. Metadata and exemplars are not kept.
func Read(body []byte, sink sample.Sink) error {
	// The body is checked first, so that a request is never half stored and then refused.
	if err := eachMessage(body, requestSeries, checkSeries); err != nil {
		return err
	}
	r := &reader{sink: sink}
	return eachMessage(body, requestSeries, r.readSeries)
}

// checkSeries checks the wire form of a TimeSeries, and of the labels and samples in it.
func checkSeries(series []byte) error {
	return eachField(series, func(f field) error {
		if f.number != seriesLabel && f.number != seriesSample {
			return nil
		}
		return eachField(f.bytes, func(field) error { return nil })
	})
}

type reader struct {
	sink sample.Sink
	// name and labels are those of the current series.
	name   string
	labels []sample.Tag
	// row is reused for each sample.
	row sample.Row
}

// readSeries makes two passes, since protobuf allows the labels to come after the samples.
func (r *reader) readSeries(series []byte) error {
	r.name = ""
	r.labels = r.labels[:0]
	if err := eachMessage(series, seriesLabel, r.readLabel); err != nil {
		return err
	}
	return eachField(series, func(f field) error {
		switch f.number {
		case seriesSample:
			return r.readSample(f.bytes)
		case seriesHistogram:
			r.sink.Reject(sample.Rejectf(0, sample.Unsupported,
				"%.80q is a native histogram, which is not stored; send classic ones", r.name))
		}
		return nil
	})
}

func (r *reader) readLabel(message []byte) error {
	var name, value []byte
	err := eachField(message, func(f field) error {
		switch f.number {
		case labelName:
			name = f.bytes
		case labelValue:
			value = f.bytes
		}
		return nil
	})
	if err != nil {
		return err
	}
	switch {
	case string(name) == "__name__":
		r.name = validText(value)
	case len(r.labels) <= maxLabels: // one too many is enough for addSample to reject the series
		r.labels = append(r.labels, sample.Tag{Key: validText(name), Value: validText(value)})
	}
	return nil
}

func validText(b []byte) string { return strings.ToValidUTF8(string(b), "\uFFFD") }

func (r *reader) readSample(message []byte) error {
	var value float64
	var millis int64
	err := eachField(message, func(f field) error {
		switch f.number {
		case sampleValue:
			value = math.Float64frombits(f.bits)
		case sampleTime:
			millis = int64(f.bits)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.addSample(value, millis)
}

func (r *reader) addSample(value float64, millis int64) error {
	switch {
	case r.name == "":
		r.sink.Reject(sample.Rejectf(0, sample.BadName, "a series has no __name__"))
		return nil
	case len(r.labels) > maxLabels:
		r.sink.Reject(sample.Rejectf(0, sample.TooLong, "%.80q has too many labels", r.name))
		return nil
	case millis < sample.MinTime/sample.Millisecond || millis > sample.MaxTime/sample.Millisecond:
		r.sink.Reject(sample.Rejectf(0, sample.BadTime,
			"%.80q: the timestamp %d ms is not between 1970 and 2199", r.name, millis))
		return nil
	}
	r.row.SetMetric(r.name, sample.FloatValue(value))
	r.row.Tags = append(r.row.Tags[:0], r.labels...)
	r.row.Time = millis * sample.Millisecond
	return r.sink.Add(&r.row)
}
