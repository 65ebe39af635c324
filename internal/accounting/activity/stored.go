package activity

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Encode returns the devices as they are stored. Add to the form only with a new flag.
//
// Each device is its UUID, instance, model and profile, a count, and that many runs. A run
// is the time since the last one or the hour's start, its length, its flags, its holders
// if they differ from the last run's, its work, its energy, and its memory if that is known.
// Numbers are signed varints, and a text is its length and its bytes.
func (h *Hour) Encode() (out []byte) {
	number := func(n int64) { out = binary.AppendVarint(out, n) }
	text := func(s string) { number(int64(len(s))); out = append(out, s...) }
	for _, d := range h.Devices {
		for _, name := range []string{d.UUID, d.Instance, d.Model, d.Profile} {
			text(name)
		}
		number(int64(len(d.Runs)))
		last := Run{Span: fleet.Span{To: h.Hour}}
		for _, r := range d.Runs {
			flags := int64(r.State)
			if r.Watched {
				flags |= watchedFlag
			}
			if r.Holders != last.Holders {
				flags |= holdersFlag
			}
			if r.Memory > 0 {
				flags |= memoryFlag
			}
			number(int64(r.From.Sub(last.To)))
			number(int64(r.Length()))
			if number(flags); flags&holdersFlag != 0 {
				text(r.Holders)
			}
			number(r.Work)
			if number(r.Energy); r.Memory > 0 {
				number(r.Memory)
			}
			last = r
		}
	}
	return out
}

const (
	stateFlags  = 3
	watchedFlag = 4
	holdersFlag = 8
	memoryFlag  = 16
)

// Decode is the reverse of Encode.
func (h *Hour) Decode(stored []byte) error {
	in := decoder{rest: stored}
	const hour, most = int64(fleet.Hour), 1 << 62
	for h.Devices = nil; len(in.rest) > 0; {
		d := Device{Key: Key{in.text(), in.text()}, Model: in.text(), Profile: in.text()}
		count, last := in.number(0, int64(len(in.rest))), Run{Span: fleet.Span{To: h.Hour}}
		for d.Runs = slices.Grow(d.Runs, int(count)); count > 0 && !in.damaged; count-- {
			last.From = last.To.Add(fleet.Millis(in.number(0, hour)))
			last.To = last.From.Add(fleet.Millis(in.number(1, hour)))
			flags := in.number(0, stateFlags|watchedFlag|holdersFlag|memoryFlag)
			if last.State, last.Watched = State(flags&stateFlags), flags&watchedFlag != 0; flags&holdersFlag != 0 {
				last.Holders = in.text()
			}
			last.Work, last.Energy = in.number(0, most), in.number(NoEnergy, most)
			if last.Memory = 0; flags&memoryFlag != 0 {
				last.Memory = in.number(1, most)
			}
			d.Runs = append(d.Runs, last)
		}
		h.Devices = append(h.Devices, d)
	}
	if in.damaged {
		return errors.New("it is damaged")
	}
	return nil
}

type decoder struct {
	rest    []byte
	damaged bool
}

func (d *decoder) number(least, most int64) int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 || n < least || n > most {
		d.rest, d.damaged = nil, true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) text() string {
	size := d.number(0, int64(len(d.rest)))
	if size > int64(len(d.rest)) {
		d.rest, d.damaged = nil, true
		return ""
	}
	text := string(d.rest[:size])
	d.rest = d.rest[size:]
	return text
}
