package part

import (
	"context"
	"errors"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// Contents lists the series of each row group of a file, so that a reader of a few can leave most groups out.
type Contents struct{ groups [][][]sample.Tag }

// maxListed bounds the memory of Contents. A file with more series has none listed.
const maxListed = 200_000

// Tags appends those of a run, in the order of their columns.
func (r Run) Tags(tags []sample.Tag) []sample.Tag {
	for _, column := range r.tags {
		if text := r.tag(column, r.from); text != "" {
			tags = append(tags, sample.Tag{Key: r.Columns[column].Name, Value: text})
		}
	}
	return tags
}

// ListContents reads a file's tags.
func ListContents(ctx context.Context, path string, shape *Shape) (_ *Contents, err error) {
	tags := NewShape(shape.TimeColumn, slices.DeleteFunc(slices.Clone(shape.Columns), func(c sample.Column) bool { return !c.Tag }))
	r, err := open(path, tags, nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	c := new(Contents)
	if len(r.groupRows) < 2 {
		return c, nil
	}
	var series []sample.Tag
	listed := 0
	more, err := r.skip(0)
	for _, left := range r.groupRows {
		var group [][]sample.Tag
		for more && left > 0 {
			if series = r.Tags(series[:0]); len(group) == 0 || !slices.Equal(series, group[len(group)-1]) {
				group, listed = append(group, slices.Clone(series)), listed+1
			}
			rows := min(left, int64(r.to-r.from))
			more, err = r.skip(int(rows))
			left -= rows
		}
		if c.groups = append(c.groups, group); listed > maxListed || ctx.Err() != nil {
			return new(Contents), ctx.Err()
		}
	}
	return c, err
}

// Read returns the rows of the groups that have any series that is wanted.
func (c *Contents) Read(ctx context.Context, path string, shape *Shape, wanted func([]sample.Tag) bool) Rows {
	return mergeBy(ctx, shape, []string{path}, nil, func(group int) bool { return c.groups == nil || slices.ContainsFunc(c.groups[group], wanted) })
}
