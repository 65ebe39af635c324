package part

import (
	"context"
	"errors"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// SeriesIndex lists the series in each row group of a file, so that a reader of a few series can skip
// most groups. An empty index skips nothing.
type SeriesIndex struct {
	// groups has, for each row group, the tags of each of its series.
	groups [][][]sample.Tag
}

// maxIndexedSeries bounds the memory of a SeriesIndex. A file with more series gets an empty one.
const maxIndexedSeries = 200_000

// IndexSeries reads the tags of a file.
func IndexSeries(ctx context.Context, path string, shape *Shape) (_ *SeriesIndex, err error) {
	tags := slices.DeleteFunc(slices.Clone(shape.Columns), func(c sample.Column) bool { return !c.Tag })
	r, err := openReader(path, NewShape(shape.TimeColumn, tags), nil)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.close()) }()
	if len(r.groupRows) < 2 {
		return &SeriesIndex{}, nil
	}
	if _, err := r.skip(0); err != nil {
		return nil, err
	}

	index := &SeriesIndex{}
	count := 0
	for _, rows := range r.groupRows {
		series, err := r.listSeries(rows)
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		count += len(series)
		if count > maxIndexedSeries {
			return &SeriesIndex{}, nil
		}
		index.groups = append(index.groups, series)
	}
	return index, nil
}

// listSeries moves past some rows, and returns the tags of each series among them.
func (r *reader) listSeries(rows int64) ([][]sample.Tag, error) {
	var series [][]sample.Tag
	var tags []sample.Tag
	for rows > 0 {
		tags = r.AppendTags(tags[:0])
		if len(series) == 0 || !slices.Equal(tags, series[len(series)-1]) {
			series = append(series, slices.Clone(tags))
		}
		count := min(rows, int64(r.len()))
		rows -= count
		more, err := r.skip(int(count))
		if err != nil {
			return nil, err
		}
		if !more {
			break
		}
	}
	return series, nil
}

// Read returns the rows of the row groups that have any wanted series. Those groups may have others too.
func (x *SeriesIndex) Read(ctx context.Context, path string, shape *Shape, wanted func([]sample.Tag) bool) Rows {
	hasWanted := func(group int) bool { return x.groups == nil || slices.ContainsFunc(x.groups[group], wanted) }
	return mergeWith(ctx, shape, []string{path}, nil, hasWanted)
}
