package columnar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
	"github.com/gputally/gputally/internal/store/columnar/sandbox"
)

// recordView defines a table from the books. Its file stays with the worker, for
// later queries, until its version changes.
func (r *reading) recordView(ctx context.Context, name string, withRows bool) (*sandbox.View, error) {
	relation, err := r.query.Records(name)
	if err != nil {
		return nil, err
	}
	columns, casts := make([]sample.Column, len(relation.Columns)), make([]string, len(relation.Columns))
	for i, c := range relation.Columns {
		columns[i], casts[i] = sample.Column{SQL: c.Name, Kind: sample.Text}, fromText(identifier(c.Name), c.Type)+" AS "+identifier(c.Name)
	}
	var paths []string
	shape := part.NewShape("_", columns)
	if withRows {
		paths = []string{filepath.Join(r.scratch, fmt.Sprintf("%s-%d.parquet", name, relation.Version))}
		if err := r.writeRelation(ctx, paths[0], name, shape, relation); err != nil {
			return nil, explain(err)
		}
	}
	return &sandbox.View{Name: name, SQL: "SELECT " + strings.Join(casts, ", ") + " FROM " + scan(paths, shape, micros)}, nil
}

// fromText tries a narrow decimal first, since DuckDB takes 10 µs to parse a wide one.
func fromText(column, sqlType string) string {
	if sqlType == "DECIMAL(38,9)" {
		return fmt.Sprintf("coalesce(TRY_CAST(%s AS DECIMAL(18,9))::%s, %[1]s::%[2]s)", column, sqlType)
	}
	return column + "::" + sqlType
}

func (r *reading) writeRelation(ctx context.Context, path, name string, shape *part.Shape, relation *store.Relation) error {
	if _, err := os.Stat(r.path(path)); err == nil {
		return nil
	}
	files, err := os.ReadDir(r.path(r.scratch))
	for _, file := range files {
		if strings.HasPrefix(file.Name(), name+"-") {
			err = errors.Join(err, os.Remove(r.path(filepath.Join(r.scratch, file.Name()))))
		}
	}
	if err != nil {
		return err
	}
	w, err := part.Create(r.path(path), shape, part.PlainLayout(shape))
	if err != nil {
		return err
	}
	row := make([]sample.Value, len(shape.Columns))
	for cells := range relation.Rows {
		for i, cell := range cells {
			if row[i] = sample.TextValue(strings.ToValidUTF8(cell, "\uFFFD")); cell == "" {
				row[i] = sample.Value{}
			}
		}
		if err = cmp.Or(ctx.Err(), w.AddRow(0, row)); err != nil {
			break
		}
	}
	_, err = w.Finish(err)
	return err
}
