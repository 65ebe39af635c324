package columnar

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar/part"
	"github.com/gputally/gputally/internal/store/columnar/sandbox"
)

// recordTableView defines a table that comes from the books, such as jobs. Its rows are written, as text,
// to a file in the worker's scratch folder. Later queries reuse that file until the table's version changes.
func (r *queryRun) recordTableView(ctx context.Context, name string) (*sandbox.View, error) {
	relation, err := r.query.Records(name)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(r.scratchDir, fmt.Sprintf("%s-%d.parquet", name, relation.Version))
	if _, err := os.Stat(r.path(path)); err == nil {
		return relationView(name, relation, path), nil
	}
	if err := removeFilesWithPrefix(r.path(r.scratchDir), name+"-"); err != nil {
		return nil, markFull(err)
	}
	if err := writeRelation(ctx, r.path(path), relation); err != nil {
		return nil, markFull(err)
	}
	return relationView(name, relation, path), nil
}

// relationShape has a text column for each of a relation's. A file must have a time, which is not used.
func relationShape(relation *store.Relation) *part.Shape {
	columns := make([]sample.Column, len(relation.Columns))
	for i, column := range relation.Columns {
		columns[i] = sample.Column{SQL: column.Name, Kind: sample.Text}
	}
	return part.NewShape("_", columns)
}

// relationView casts the text in a relation's file to the columns' types. With no file it has no rows.
func relationView(name string, relation *store.Relation, paths ...string) *sandbox.View {
	casts := make([]string, len(relation.Columns))
	for i, column := range relation.Columns {
		quoted := identifier(column.Name)
		casts[i] = castFromText(quoted, column.Type) + " AS " + quoted
	}
	from := readParquet(paths, relationShape(relation), microsType)
	return &sandbox.View{Name: name, SQL: "SELECT " + commaList(casts) + " FROM " + from}
}

// castFromText tries a narrow decimal before a wide one, which takes DuckDB 10 µs to parse.
func castFromText(column, sqlType string) string {
	if sqlType == "DECIMAL(38,9)" {
		return fmt.Sprintf("coalesce(TRY_CAST(%s AS DECIMAL(18,9))::%s, %[1]s::%[2]s)", column, sqlType)
	}
	return column + "::" + sqlType
}

func removeFilesWithPrefix(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func writeRelation(ctx context.Context, path string, relation *store.Relation) error {
	shape := relationShape(relation)
	writer, err := part.Create(path, shape, part.PlainLayout(shape))
	if err != nil {
		return err
	}
	_, err = writer.Finish(addRelationRows(ctx, writer, relation))
	return err
}

func addRelationRows(ctx context.Context, writer *part.Writer, relation *store.Relation) error {
	row := make([]sample.Value, len(relation.Columns))
	for cells := range relation.Rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		for i, cell := range cells {
			if cell == "" {
				row[i] = sample.Value{}
			} else {
				row[i] = sample.TextValue(strings.ToValidUTF8(cell, "\uFFFD"))
			}
		}
		if err := writer.AddRow(0, row); err != nil {
			return err
		}
	}
	return nil
}
