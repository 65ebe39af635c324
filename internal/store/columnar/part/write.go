package part

import (
	"errors"
	"math"
	"os"
	"unsafe"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"

	"github.com/gputally/gputally/internal/sample"
)

var codec = &zstd.Codec{Level: zstd.SpeedDefault}

const (
	chunkRows = 256
	// A reader holds a page of each column of each file that it merges.
	pageBytes = 64 << 10
	// A writer holds a row group. Queries skip whole groups by their tags.
	groupRows  = 256 << 10
	groupBytes = 64 << 20
)

// Writer writes one file.
type Writer struct {
	file    *os.File
	out     *parquet.Writer
	unit    int64
	time    columnWriter
	columns []columnWriter
	// Of the row group, before compression.
	rows, bytes int
}

type columnWriter struct {
	source, digits, index int
	out                   *parquet.ColumnWriter
	chunk                 []parquet.Value
}

var timeUnits = map[int64]parquet.TimeUnit{1: parquet.Nanosecond, 1e3: parquet.Microsecond, 1e6: parquet.Millisecond}

func (l columnLayout) node(kind sample.Kind) parquet.Node {
	var node parquet.Node
	switch {
	case l.digits != notDecimal:
		node = parquet.Decimal(l.digits, 18, parquet.Int64Type)
	case kind == sample.Float:
		node = parquet.Leaf(parquet.DoubleType)
	case kind == sample.Int:
		node = parquet.Int(64)
	case kind == sample.Uint:
		node = parquet.Uint(64)
	case kind == sample.Bool:
		node = parquet.Leaf(parquet.BooleanType)
	default:
		node = parquet.String()
	}
	return parquet.Optional(parquet.Encoded(node, l.encoding))
}

// Create starts a file for the rows that layout was made from.
func Create(path string, shape *Shape, layout *Layout) (*Writer, error) {
	group := parquet.Group{shape.TimeColumn: parquet.Encoded(parquet.TimestampAdjusted(timeUnits[layout.timeUnit], false), &parquet.DeltaBinaryPacked)}
	options := []parquet.WriterOption{
		parquet.Compression(codec), parquet.PageBufferSize(pageBytes), parquet.DictionaryMaxBytes(4 << 20), parquet.DataPageStatistics(false),
	}
	for i, c := range shape.Columns {
		if layout.columns[i].present {
			if group[c.SQL] = layout.columns[i].node(c.Kind); c.Kind == sample.Text && !c.Tag {
				options = append(options, parquet.SkipPageBounds(c.SQL)) // they would be whole messages
			}
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	schema := parquet.NewSchema("samples", group)
	w := &Writer{file: file, out: parquet.NewWriter(file, append(options, schema)...), unit: layout.timeUnit}
	writerOf := func(name string, source, digits int) columnWriter {
		leaf, _ := schema.Lookup(name)
		return columnWriter{source, digits, leaf.ColumnIndex, w.out.ColumnWriters()[leaf.ColumnIndex], nil}
	}
	w.time = writerOf(shape.TimeColumn, 0, 0)
	for i, c := range shape.Columns {
		if layout.columns[i].present {
			w.columns = append(w.columns, writerOf(c.SQL, i, layout.columns[i].digits))
		}
	}
	return w, nil
}

// Add appends a row.
func (w *Writer) Add(r *Row) error {
	w.time.chunk = append(w.time.chunk, parquet.Int64Value(r.Time/w.unit).Level(0, 0, w.time.index))
	for i := range w.columns {
		c := &w.columns[i]
		var value parquet.Value
		defined := 1
		switch v := &r.Values[c.source]; {
		case v.Kind == sample.Null:
			defined = 0
		case c.digits != notDecimal:
			value = parquet.Int64Value(scaled(math.Float64frombits(v.Bits), c.digits))
		case v.Kind == sample.Float:
			value = parquet.DoubleValue(math.Float64frombits(v.Bits))
		case v.Kind == sample.Text:
			value = parquet.ByteArrayValue(unsafe.Slice(unsafe.StringData(v.Text), len(v.Text))) // it is only read
			w.bytes += len(v.Text)
		case v.Kind == sample.Bool:
			value = parquet.BooleanValue(v.Bits == 1)
		default:
			value = parquet.Int64Value(int64(v.Bits))
		}
		c.chunk = append(c.chunk, value.Level(0, defined, c.index))
	}
	w.rows, w.bytes = w.rows+1, w.bytes+4*len(w.columns)
	if w.rows == groupRows || w.bytes >= groupBytes {
		w.rows, w.bytes = 0, 0
		return errors.Join(w.writeChunk(), w.out.Flush())
	}
	if len(w.time.chunk) == chunkRows {
		return w.writeChunk()
	}
	return nil
}

func (w *Writer) writeChunk() error {
	err := w.time.writeChunk()
	for i := 0; i < len(w.columns) && err == nil; i++ {
		err = w.columns[i].writeChunk()
	}
	return err
}

func (c *columnWriter) writeChunk() error {
	_, err := c.out.WriteRowValues(c.chunk)
	c.chunk = c.chunk[:0]
	return err
}

// Finish completes the file and returns its size, unless failed, the outcome of
// adding the rows, is an error. After any error there is no file.
func (w *Writer) Finish(failed error) (size int64, _ error) {
	if failed == nil {
		failed = errors.Join(w.writeChunk(), w.out.Close())
	}
	info, err := w.file.Stat()
	if err := errors.Join(failed, err, w.file.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(w.file.Name()))
	}
	return info.Size(), nil
}

// Write writes a whole file, reading the rows twice, and returns its size.
func Write(path string, shape *Shape, rows Rows) (*Layout, int64, error) {
	layout, err := Survey(shape, rows)
	if err != nil {
		return nil, 0, err
	}
	w, err := Create(path, shape, layout)
	if err != nil {
		return nil, 0, err
	}
	size, err := w.Finish(rows(w.Add))
	return layout, size, err
}
