package sample

import (
	"time"

	"github.com/gputally/gputally/encode"
)

// Encode writes the row to e as one line.
func (r *Row) Encode(e *encode.Encoder) {
	e.StartLine(r.Table)
	for _, tag := range r.Tags {
		e.AddTag(tag.Key, tag.Value)
	}
	for i := range r.Fields {
		// Passing field.Any() would be shorter, but would allocate for every field.
		field := &r.Fields[i]
		switch field.Kind {
		case Float:
			e.AddField(field.Key, field.Float())
		case Int:
			e.AddField(field.Key, int64(field.Bits))
		case Uint:
			e.AddField(field.Key, field.Bits)
		case Bool:
			e.AddField(field.Key, field.Bits == 1)
		case Text:
			e.AddField(field.Key, field.Text)
		}
	}
	e.EndLine(time.Unix(0, r.Time))
}
