package kineto

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source/document"
)

// envelope is what a trace says beside its events.
type envelope struct {
	DistributedInfo struct {
		Rank  *int
		World *int `json:"world_size"`
	}
	DeviceProperties []struct{ Name *string }
	// BaseTime is the Unix time in nanoseconds from which the events' times count.
	BaseTime int64  `json:"baseTimeNanoseconds"`
	Host     string `json:"host_name"`
}

// event has the field names of Chrome's format: the phase, category, name, timestamp and duration.
type event struct {
	Ph, Cat, Name document.Scalar
	Ts, Dur       nanoseconds
	Args          struct {
		Collective  document.Scalar `json:"Collective name"`
		InElements  document.Scalar `json:"In msg nelems"`
		OutElements document.Scalar `json:"Out msg nelems"`
		Dtype       document.Scalar
	}
}

// completeEvent is the phase of the events that have both a start and a duration.
const completeEvent = "X"

var elementBytes = map[string]float64{
	"Double": 8, "Long": 8,
	"Float": 4, "Int": 4,
	"Half": 2, "BFloat16": 2, "Short": 2,
	"Byte": 1, "Char": 1, "Bool": 1,
}

// bufferBytes returns the size of a collective's whole buffer, or 0 in older traces, which have no sizes.
func (e *event) bufferBytes() float64 {
	in, _ := strconv.ParseUint(string(e.Args.InElements), 10, 48)
	out, _ := strconv.ParseUint(string(e.Args.OutElements), 10, 48)
	return float64(max(in, out)) * elementBytes[string(e.Args.Dtype)]
}

// collectiveIn returns the kind of collective that a name such as "gloo:all_reduce" mentions.
func collectiveIn(name string) step.Collective {
	name = strings.ToLower(strings.ReplaceAll(name, "_", ""))
	// The kinds before P2P have the names that NCCL and gloo use.
	for kind := range step.P2P {
		if strings.Contains(name, kind.String()) {
			return kind
		}
	}
	if strings.Contains(name, "send") || strings.Contains(name, "recv") {
		return step.P2P
	}
	return step.Other
}

// nanoseconds is a time that a trace gives in microseconds.
type nanoseconds int64

// UnmarshalJSON takes a number, which may be quoted. It moves the decimal point in the text, since a float would
// lose the last digits of a time since 1970. Only a number with an exponent goes through a float.
func (n *nanoseconds) UnmarshalJSON(text []byte) error {
	text = bytes.Trim(text, `"`)
	if string(text) == "null" {
		*n = 0
		return nil
	}

	whole, fraction, _ := bytes.Cut(text, []byte("."))
	thousandths := (string(fraction) + "000")[:3]
	exact, errExact := strconv.ParseInt(string(whole)+thousandths, 10, 63)
	if errExact != nil || bytes.ContainsAny(text, "eE") {
		const maxMicroseconds = 4e15 // Sums of two such times still fit in an int64 of nanoseconds.
		microseconds, err := strconv.ParseFloat(string(text), 64)
		if err == nil && math.Abs(microseconds) < maxMicroseconds {
			*n = nanoseconds(microseconds * 1000)
			return nil
		}
	}
	if errExact != nil {
		return errors.New("a time is not a number of microseconds")
	}
	*n = nanoseconds(exact)
	return nil
}
