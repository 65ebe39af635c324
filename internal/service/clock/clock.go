// Package clock is the server's time and zone, and reads the times that requests give relative to them.
package clock

import (
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/text/literal"
)

// Clock is shared by all services, so that a test can move the time of the whole server.
type Clock struct {
	// Zone applies to requests that name none.
	Zone *time.Location
	// Wall is time.Now outside tests.
	Wall func() time.Time
}

// Now returns the present to the millisecond, as records have it.
func (c Clock) Now() fleet.Time { return fleet.At(c.Wall()) }

// SampleTime returns the timestamp, in nanoseconds, for samples that come without one. It is a whole
// millisecond, because those compress better.
func (c Clock) SampleTime() int64 { return sample.Floor(c.Wall().UnixNano(), sample.Millisecond) }

// ZoneNamed returns the zone with an IANA name, or the server's for "".
func (c Clock) ZoneNamed(name string) (*time.Location, error) {
	if name == "" {
		return c.Zone, nil
	}
	zone, err := literal.Zone(name)
	return zone, errs.Wrap(errs.Malformed, err)
}

// Ago reads a length of time, such as "15m", and returns the instant that long ago.
func (c Clock) Ago(length string) (time.Time, error) {
	millis, err := literal.Numbers{}.Duration([]byte(length), fleet.Second)
	if err != nil || millis < 0 {
		return time.Time{}, errs.New(errs.Malformed, "since: %.40q is not a length of time, such as 15m or 2d", length)
	}
	return c.Wall().Add(-time.Duration(millis) * time.Millisecond), nil
}

// Window is a span of time as a request spells it. With no field set, it is all time.
type Window struct {
	Month string
	From  string
	To    string
	Since string
	Zone  string
}

// Resolve returns the span that a window means now, and its zone.
func (c Clock) Resolve(window Window) (fleet.Span, *time.Location, error) {
	if window.Since != "" {
		from, err := c.Ago(window.Since)
		if err != nil {
			return fleet.Span{}, nil, err
		}
		if window.From != "" || window.Month != "" {
			return fleet.Span{}, nil, errs.New(errs.Malformed, "give one of since, from and month")
		}
		window.From = from.Format(time.RFC3339Nano)
	}
	zone, err := c.ZoneNamed(window.Zone)
	if err != nil {
		return fleet.Span{}, nil, err
	}
	request := ledger.Request{Month: window.Month, From: window.From, To: window.To}
	query, err := request.Query(zone, 0, c.Now())
	if err != nil {
		return fleet.Span{}, nil, errs.Wrap(errs.Malformed, err)
	}
	return query.Window, zone, nil
}
