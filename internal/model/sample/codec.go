package sample

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Packer writes rows in the form in which they wait on disk. Never change it.
//
// A row starts with 0 if its table, keys and kinds are those of the row before,
// or with 1 and then those. Its time, less that of the row before, its tag values
// and its field values follow. Counts, lengths and integers are varints, and
// floats are 8 bytes.
type Packer struct {
	Bytes []byte
	Rows  int
	last  *Row
}

// Add appends a row, which must stay unchanged until the next is added.
func (p *Packer) Add(r *Row) {
	out, since := p.Bytes, int64(0)
	if p.last != nil {
		since = p.last.Time
	}
	if p.last != nil && sameShape(p.last, r) {
		out = append(out, 0)
	} else {
		out = binary.AppendUvarint(appendText(append(out, 1), r.Table), uint64(len(r.Tags)))
		for _, tag := range r.Tags {
			out = appendText(out, tag.Key)
		}
		out = binary.AppendUvarint(out, uint64(len(r.Fields)))
		for i := range r.Fields {
			out = append(appendText(out, r.Fields[i].Key), byte(r.Fields[i].Kind))
		}
	}
	out = binary.AppendVarint(out, r.Time-since)
	for _, tag := range r.Tags {
		out = appendText(out, tag.Value)
	}
	for i := range r.Fields {
		switch f := &r.Fields[i]; f.Kind {
		case Float:
			out = binary.LittleEndian.AppendUint64(out, f.Bits)
		case Text:
			out = appendText(out, f.Text)
		default:
			out = binary.AppendVarint(out, int64(f.Bits))
		}
	}
	p.Bytes, p.Rows, p.last = out, p.Rows+1, r
}

func appendText(out []byte, text string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

func sameShape(a, b *Row) bool {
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

// Unpacker reads what a Packer wrote. A copy of it reads on from the same row.
type Unpacker struct {
	rest  string
	shape *Row
	time  int64
}

// Unpack starts reading. The strings of the rows point into packed.
func Unpack(packed string) Unpacker { return Unpacker{rest: packed} }

// More reports whether there is another row.
func (u *Unpacker) More() bool { return u.rest != "" }

var errDamaged = errors.New("the packed rows are damaged")

// Bare is a packed row with its values apart from their names, for work on very many.
type Bare struct {
	// Names has the table, the keys and the kinds. Rows that follow each other share it if they agree in those.
	Names *Row
	Time  int64
	// PackedTags is the same for the same Tags.
	PackedTags string
	Tags       []string
	// Each field is at its place in one of these.
	Bits  []uint64
	Texts []string
}

// NextBare reads a row into b, using its slices again.
func (u *Unpacker) NextBare(b *Bare) error {
	in, err := u.begin()
	if err != nil {
		return err
	}
	fields, tags := u.shape.Fields, in.rest
	b.Names, b.Time, b.Tags = u.shape, u.time, b.Tags[:0]
	for range u.shape.Tags {
		b.Tags = append(b.Tags, in.text())
	}
	b.PackedTags = tags[:len(tags)-len(in.rest)]
	b.Bits, b.Texts = slices.Grow(b.Bits[:0], len(fields))[:len(fields)], slices.Grow(b.Texts[:0], len(fields))[:len(fields)]
	for i := range fields {
		switch kind := fields[i].Kind; {
		case kind == Float && len(in.rest) >= 8:
			b.Bits[i], in.rest = binary.LittleEndian.Uint64([]byte(in.rest[:8])), in.rest[8:]
		case kind == Float:
			in.damaged = true
		case kind == Text:
			b.Texts[i] = in.text()
		default:
			b.Bits[i] = uint64(in.signed())
		}
	}
	return u.end(in)
}

// Next reads a row into r, using its slices again.
func (u *Unpacker) Next(r *Row) error {
	in, err := u.begin()
	if err != nil {
		return err
	}
	r.Table, r.Time = u.shape.Table, u.time
	r.Tags, r.Fields = append(r.Tags[:0], u.shape.Tags...), append(r.Fields[:0], u.shape.Fields...)
	for i := range r.Tags {
		r.Tags[i].Value = in.text()
	}
	for i := range r.Fields {
		switch f := &r.Fields[i]; f.Kind {
		case Float:
			if eight := in.take(8); eight != "" {
				f.Bits = binary.LittleEndian.Uint64([]byte(eight))
			}
		case Text:
			f.Text = in.text()
		default:
			f.Bits = uint64(in.signed())
		}
	}
	return u.end(in)
}

// begin reads up to a row's values.
func (u *Unpacker) begin() (packedText, error) {
	in := packedText{rest: u.rest}
	if in.number() != 0 {
		u.shape = in.shape()
	}
	if u.shape == nil || in.damaged {
		return in, errDamaged
	}
	u.time += in.signed()
	return in, nil
}

func (u *Unpacker) end(in packedText) error {
	if u.rest = in.rest; in.damaged {
		return errDamaged
	}
	return nil
}

type packedText struct {
	rest    string
	damaged bool
}

func (p *packedText) shape() *Row {
	shape := &Row{Table: p.text()}
	for n := p.number(); n > 0 && !p.damaged; n-- {
		shape.Tags = append(shape.Tags, Tag{Key: p.text()})
	}
	for n := p.number(); n > 0 && !p.damaged; n-- {
		key, kind := p.text(), Kind(p.number())
		shape.Fields, p.damaged = append(shape.Fields, Field{key, Value{Kind: kind}}), p.damaged || kind == Null || kind > Text
	}
	return shape
}

func (p *packedText) take(n uint64) string {
	if n > uint64(len(p.rest)) {
		p.rest, p.damaged = "", true
		return ""
	}
	taken := p.rest[:n]
	p.rest = p.rest[n:]
	return taken
}

func (p *packedText) text() string { return p.take(p.number()) }

func (p *packedText) number() (n uint64) {
	for i := 0; i < len(p.rest) && i < binary.MaxVarintLen64; i++ {
		if n |= uint64(p.rest[i]&0x7f) << (7 * i); p.rest[i] < 0x80 {
			p.rest = p.rest[i+1:]
			return n
		}
	}
	p.rest, p.damaged = "", true
	return 0
}

func (p *packedText) signed() int64 {
	n := p.number()
	return int64(n>>1) ^ -int64(n&1)
}
