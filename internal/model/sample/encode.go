package sample

import (
	"time"

	"github.com/gputally/gputally/encode"
)

// Encode writes the row as a line.
func (r *Row) Encode(e *encode.Encoder) {
	e.StartLine(r.Table)
	for _, tag := range r.Tags {
		e.AddTag(tag.Key, tag.Value)
	}
	for i := range r.Fields {
		// Not by way of Any, whose result would be allocated.
		switch f := &r.Fields[i]; f.Kind {
		case Float:
			e.AddField(f.Key, f.Float())
		case Int:
			e.AddField(f.Key, int64(f.Bits))
		case Uint:
			e.AddField(f.Key, f.Bits)
		case Bool:
			e.AddField(f.Key, f.Bits == 1)
		case Text:
			e.AddField(f.Key, f.Text)
		}
	}
	e.EndLine(time.Unix(0, r.Time))
}
