package sample

import (
	"encoding/binary"
	"slices"
)

// Packer encodes rows in the compact form in which they wait on disk. That form is stored, so never change it.
//
// The shape of a row is its table, the keys of its tags, and the keys and kinds of its fields. Neighbouring rows
// usually have the same shape, so each row is:
//
//   - the byte 0 if it has the shape of the row before, or else the byte 1 and its shape;
//   - its time, minus that of the row before;
//   - the values of its tags;
//   - the values of its fields.
//
// Counts, lengths, integers and booleans are varints, a text is its length and its bytes, and a float is 8 bytes.
// The zero value is ready to use.
type Packer struct {
	Bytes []byte
	Rows  int
	last  *Row
}

// The first byte of a packed row.
const (
	sameShapeMarker = 0
	newShapeMarker  = 1
)

const floatBytes = 8

// Add appends a row. The row must stay unchanged until the next one is added.
func (p *Packer) Add(r *Row) {
	out := p.Bytes
	if p.last != nil && haveSameShape(p.last, r) {
		out = append(out, sameShapeMarker)
	} else {
		out = append(out, newShapeMarker)
		out = appendShape(out, r)
	}

	var lastTime int64
	if p.last != nil {
		lastTime = p.last.Time
	}
	out = binary.AppendVarint(out, r.Time-lastTime)

	for _, tag := range r.Tags {
		out = appendText(out, tag.Value)
	}
	for i := range r.Fields {
		field := &r.Fields[i]
		switch field.Kind {
		case Float:
			out = binary.LittleEndian.AppendUint64(out, field.Bits)
		case Text:
			out = appendText(out, field.Text)
		default:
			out = binary.AppendVarint(out, int64(field.Bits))
		}
	}
	p.Bytes = out
	p.Rows++
	p.last = r
}

func appendShape(out []byte, r *Row) []byte {
	out = appendText(out, r.Table)
	out = binary.AppendUvarint(out, uint64(len(r.Tags)))
	for _, tag := range r.Tags {
		out = appendText(out, tag.Key)
	}
	out = binary.AppendUvarint(out, uint64(len(r.Fields)))
	for i := range r.Fields {
		out = appendText(out, r.Fields[i].Key)
		out = append(out, byte(r.Fields[i].Kind))
	}
	return out
}

func appendText(out []byte, text string) []byte {
	out = binary.AppendUvarint(out, uint64(len(text)))
	return append(out, text...)
}

func haveSameShape(a, b *Row) bool {
	if a.Table != b.Table || len(a.Fields) != len(b.Fields) {
		return false
	}
	for i := range a.Fields {
		if a.Fields[i].Kind != b.Fields[i].Kind || a.Fields[i].Key != b.Fields[i].Key {
			return false
		}
	}
	return slices.EqualFunc(a.Tags, b.Tags, func(x, y Tag) bool { return x.Key == y.Key })
}
