package part

import (
	"errors"
	"math"
	"os"
	"slices"
	"unsafe"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"

	"github.com/gputally/gputally/internal/model/sample"
)

var (
	codec = &zstd.Codec{Level: zstd.SpeedDefault}
	// The library's own chunks are so large that a wide table would take gigabytes.
	pageBuffers = parquet.NewChunkBufferPool(8 << 10)
)

const (
	// A reader holds a page of each column of each file that it merges.
	pageBytes     = 64 << 10
	allPagesBytes = 16 << 20
	// A writer holds a row group. Queries skip whole groups by their tags.
	groupRows      = 256 << 10
	draftGroupRows = 32 << 10
	groupBytes     = 96 << 20
)

// Writer writes one file.
type Writer struct {
	file    *os.File
	out     *parquet.GenericWriter[any]
	unit    int64
	time    columnWriter
	columns []columnWriter
	one     *block
	// Of the row group, before compression.
	rows, mostRows, bytes int
}

type columnWriter struct {
	columnLayout
	source int
	out    *parquet.ColumnWriter
	chunk  []parquet.Value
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
	if node = parquet.Encoded(node, l.encoding); l.full {
		return node
	}
	return parquet.Optional(node)
}

// Create starts a file for the rows that layout was made from.
func Create(path string, shape *Shape, layout *Layout) (*Writer, error) {
	group := parquet.Group{shape.TimeColumn: parquet.Encoded(parquet.TimestampAdjusted(timeUnits[layout.timeUnit], false), &parquet.DeltaBinaryPacked)}
	options := []parquet.WriterOption{
		parquet.Compression(codec), parquet.PageBufferSize(min(pageBytes, allPagesBytes/(1+len(shape.Columns)))),
		parquet.ColumnPageBuffers(pageBuffers), parquet.DictionaryMaxBytes(4 << 20), parquet.DataPageStatistics(false),
	}
	if layout.draft {
		options = append(options, parquet.Compression(&parquet.Snappy))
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
	w := &Writer{file: file, out: parquet.NewGenericWriter[any](file, append(options, schema)...), unit: layout.timeUnit, one: shape.newBlock(), mostRows: groupRows}
	if layout.draft {
		w.mostRows = draftGroupRows
	}
	writerOf := func(name string, source int, layout columnLayout) columnWriter {
		leaf, _ := schema.Lookup(name)
		return columnWriter{layout, source, w.out.ColumnWriters()[leaf.ColumnIndex], nil}
	}
	w.time = writerOf(shape.TimeColumn, 0, columnLayout{})
	for i, c := range shape.Columns {
		if layout.columns[i].present {
			w.columns = append(w.columns, writerOf(c.SQL, i, layout.columns[i]))
		}
	}
	return w, nil
}

// AddRow appends one, which has a value for each column.
func (w *Writer) AddRow(time int64, values []sample.Value) error {
	return w.Add(w.one.single(time, values))
}

// Add appends rows.
func (w *Writer) Add(r Run) error {
	for _, time := range r.Times() {
		w.time.chunk = append(w.time.chunk, parquet.Int64Value(time/w.unit))
	}
	for i := range w.columns {
		c := &w.columns[i]
		w.bytes += c.add(&r.vectors[c.source], r.from, r.to, r.Columns[c.source].Kind)
	}
	if w.rows += r.to - r.from; w.rows >= w.mostRows || w.bytes >= groupBytes {
		w.rows, w.bytes = 0, 0
		return errors.Join(w.writeChunk(), w.out.Flush())
	}
	if len(w.time.chunk) >= blockRows {
		return w.writeChunk()
	}
	return nil
}

// add returns about how many bytes the values take.
func (c *columnWriter) add(v *vector, from, to int, kind sample.Kind) (bytes int) {
	c.chunk = slices.Grow(c.chunk, to-from)[:len(c.chunk)+to-from]
	added := c.chunk[len(c.chunk)-(to-from):]
	switch {
	case v.present == nil:
		clear(added)
		return 0
	case c.digits != notDecimal:
		for i, bits := range v.bits[from:to] {
			added[i] = parquet.Int64Value(scaled(math.Float64frombits(bits), c.digits))
		}
	case kind == sample.Float:
		for i, bits := range v.bits[from:to] {
			added[i] = parquet.DoubleValue(math.Float64frombits(bits))
		}
	case kind == sample.Text:
		for i, text := range v.texts[from:to] {
			if added[i] = parquet.ByteArrayValue(unsafe.Slice(unsafe.StringData(text), len(text))); v.present[from+i] { // it is only read
				bytes += len(text)
			}
		}
	case kind == sample.Bool:
		for i, bits := range v.bits[from:to] {
			added[i] = parquet.BooleanValue(bits == 1)
		}
	default:
		for i, bits := range v.bits[from:to] {
			added[i] = parquet.Int64Value(int64(bits))
		}
	}
	for i := 0; i < len(added) && !c.full; i++ {
		if v.present[from+i] {
			added[i] = added[i].Level(0, 1, 0) // defined
		} else {
			added[i] = parquet.Value{}
		}
	}
	return bytes + 8*len(added)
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

// Write writes a whole file, and returns its size. Without a layout it reads the
// rows twice, to find the best.
func Write(path string, shape *Shape, layout *Layout, rows Rows) (size int64, err error) {
	if layout == nil {
		if layout, err = Survey(shape, rows); err != nil {
			return 0, err
		}
	}
	w, err := Create(path, shape, layout)
	if err != nil {
		return 0, err
	}
	return w.Finish(rows(w.Add))
}
