package sample

import (
	"encoding/binary"
	"errors"
	"slices"
)

var errDamaged = errors.New("the packed rows are damaged")

// Unpacker decodes what a Packer wrote. A copy of an Unpacker is a bookmark: it reads on from the same row.
type Unpacker struct {
	rest string
	// shape and time are those of the last row.
	shape *Row
	time  int64
}

// Unpack returns an Unpacker at the first row of packed. The strings of the rows will point into packed.
func Unpack(packed string) Unpacker { return Unpacker{rest: packed} }

// More reports whether there is another row.
func (u *Unpacker) More() bool { return u.rest != "" }

// Next decodes the next row into r, reusing its slices.
func (u *Unpacker) Next(r *Row) error {
	in, err := u.beginRow()
	if err != nil {
		return err
	}
	r.Table = u.shape.Table
	r.Time = u.time
	r.Tags = append(r.Tags[:0], u.shape.Tags...)
	r.Fields = append(r.Fields[:0], u.shape.Fields...)
	for i := range r.Tags {
		r.Tags[i].Value = in.text()
	}
	for i := range r.Fields {
		field := &r.Fields[i]
		switch field.Kind {
		case Float:
			field.Bits = in.floatBits()
		case Text:
			field.Text = in.text()
		default:
			field.Bits = uint64(in.varint())
		}
	}
	return u.endRow(in)
}

// RawRow is a decoded row whose values are kept apart from their names. It is for code that handles very many rows,
// where copying the names into each Row would cost too much.
type RawRow struct {
	// Shape is the row's shape: its table, keys and kinds. Neighbouring rows with one shape share the pointer.
	Shape *Row
	Time  int64
	// Tags has the values of the tags. PackedTags has them still encoded, which makes a cheap key for a series.
	PackedTags string
	Tags       []string
	// The value of field i is Texts[i] if it is text, and otherwise Bits[i].
	Bits  []uint64
	Texts []string
}

// NextRaw decodes the next row into b, reusing its slices.
func (u *Unpacker) NextRaw(b *RawRow) error {
	in, err := u.beginRow()
	if err != nil {
		return err
	}
	b.Shape = u.shape
	b.Time = u.time

	fromTags := in.rest
	b.Tags = b.Tags[:0]
	for range u.shape.Tags {
		b.Tags = append(b.Tags, in.text())
	}
	b.PackedTags = fromTags[:len(fromTags)-len(in.rest)]

	fields := u.shape.Fields
	b.Bits = slices.Grow(b.Bits[:0], len(fields))[:len(fields)]
	b.Texts = slices.Grow(b.Texts[:0], len(fields))[:len(fields)]
	for i := range fields {
		switch fields[i].Kind {
		case Float:
			b.Bits[i] = in.floatBits()
		case Text:
			b.Texts[i] = in.text()
		default:
			b.Bits[i] = uint64(in.varint())
		}
	}
	return u.endRow(in)
}

// beginRow decodes a row's shape and time, and returns a reader that is at its values.
func (u *Unpacker) beginRow() (packedReader, error) {
	in := packedReader{rest: u.rest}
	if in.uvarint() != sameShapeMarker {
		u.shape = in.shape()
	}
	if u.shape == nil || in.damaged {
		return in, errDamaged
	}
	u.time += in.varint()
	return in, nil
}

func (u *Unpacker) endRow(in packedReader) error {
	u.rest = in.rest
	if in.damaged {
		return errDamaged
	}
	return nil
}

// packedReader decodes the parts of a packed row. When it meets damage it sets a flag and returns zero values, so
// that the caller need check only once for each row.
type packedReader struct {
	rest    string
	damaged bool
}

func (p *packedReader) fail() { *p = packedReader{damaged: true} }

func (p *packedReader) shape() *Row {
	shape := &Row{Table: p.text()}
	for left := p.uvarint(); left > 0 && !p.damaged; left-- {
		shape.Tags = append(shape.Tags, Tag{Key: p.text()})
	}
	for left := p.uvarint(); left > 0 && !p.damaged; left-- {
		key := p.text()
		kind := Kind(p.uvarint())
		if kind == Null || kind > Text {
			p.fail()
		}
		shape.Fields = append(shape.Fields, Field{key, Value{Kind: kind}})
	}
	return shape
}

func (p *packedReader) text() string {
	length := p.uvarint()
	if length > uint64(len(p.rest)) {
		p.fail()
		return ""
	}
	text := p.rest[:length]
	p.rest = p.rest[length:]
	return text
}

func (p *packedReader) floatBits() uint64 {
	if len(p.rest) < floatBytes {
		p.fail()
		return 0
	}
	bits := binary.LittleEndian.Uint64([]byte(p.rest[:floatBytes])) // the compiler does not copy here
	p.rest = p.rest[floatBytes:]
	return bits
}

// uvarint does what binary.Uvarint does, but on a string, and is small enough to be inlined.
func (p *packedReader) uvarint() uint64 {
	var n uint64
	for i := 0; i < len(p.rest) && i < binary.MaxVarintLen64; i++ {
		n |= uint64(p.rest[i]&0x7f) << (7 * i)
		if p.rest[i] < 0x80 { // the top bit is clear in the last byte
			p.rest = p.rest[i+1:]
			return n
		}
	}
	p.fail()
	return 0
}

// varint undoes the zigzag encoding of binary.AppendVarint.
func (p *packedReader) varint() int64 {
	n := p.uvarint()
	return int64(n>>1) ^ -int64(n&1)
}
