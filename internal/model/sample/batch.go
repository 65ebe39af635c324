package sample

import (
	"math"
	"slices"
	"strings"
	"time"
)

// Limits of one row.
const (
	MaxRowBytes = 1 << 20
	MaxTagBytes = 64 << 10
)

// Tidy drops empty tags and NaN fields, which say nothing, and sorts the tags. It
// returns why no table could take the row, or nil. No fields may be left.
func (r *Row) Tidy() *Rejection {
	r.Tags = slices.DeleteFunc(r.Tags, func(t Tag) bool { return t.Value == "" })
	r.Fields = slices.DeleteFunc(r.Fields, func(f Field) bool { return f.Kind == Null || f.Kind == Float && math.IsNaN(f.Float()) })
	slices.SortFunc(r.Tags, func(a, b Tag) int { return strings.Compare(a.Key, b.Key) })
	for i := 1; i < len(r.Tags); i++ {
		if r.Tags[i].Key == r.Tags[i-1].Key {
			return r.reject(BadSyntax, "the tag %.80q is there twice", r.Tags[i].Key)
		}
	}
	switch tags, all := r.size(); {
	case r.Time < MinTime || r.Time > MaxTime:
		return r.reject(BadTime, "the time %s is not between 1970 and 2199", time.Unix(0, r.Time).UTC().Format(time.RFC3339))
	case tags > MaxTagBytes:
		return r.reject(TooLong, "the tags are longer than 64 KiB")
	case all > MaxRowBytes:
		return r.reject(TooLong, "the row is longer than 1 MiB")
	}
	return nil
}

// size counts the bytes of the row's text.
func (r *Row) size() (tags, all int) {
	for _, t := range r.Tags {
		tags += len(t.Key) + len(t.Value)
	}
	all = tags + len(r.Table)
	for i := range r.Fields {
		all += len(r.Fields[i].Key) + len(r.Fields[i].Text)
	}
	return tags, all
}

// Weight is about how much memory the row takes, in bytes.
func (r *Row) Weight() int {
	_, text := r.size()
	return text + 88 + 32*len(r.Tags) + 48*len(r.Fields)
}

// Batch holds copies of rows in a few large slices, which it uses again.
type Batch struct {
	Rows   []Row
	Weight int
	tags   []Tag
	fields []Field
}

// Add copies a row, but not its strings.
func (b *Batch) Add(r *Row) {
	b.tags, b.fields = append(b.tags, r.Tags...), append(b.fields, r.Fields...)
	b.Rows = append(b.Rows, Row{
		Table: r.Table, Time: r.Time, Line: r.Line,
		Tags: slices.Clip(b.tags[len(b.tags)-len(r.Tags):]), Fields: slices.Clip(b.fields[len(b.fields)-len(r.Fields):]),
	})
	b.Weight += r.Weight()
}

// Reset empties the batch, and lets go of the input that its strings point into.
func (b *Batch) Reset() {
	clear(b.Rows)
	clear(b.tags)
	clear(b.fields)
	*b = Batch{Rows: b.Rows[:0], tags: b.tags[:0], fields: b.fields[:0]}
}
