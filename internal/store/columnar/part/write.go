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
	// The library's default buffers are so large that a wide table would take gigabytes.
	pageBuffers = parquet.NewChunkBufferPool(8 << 10)
)

const (
	// A merge holds one page of each column of each file, so wide tables get smaller pages.
	maxPageBytes     = 64 << 10
	maxAllPagesBytes = 16 << 20

	// A writer holds one row group in memory. Queries skip whole groups by their tags.
	maxGroupRows      = 256 << 10
	maxDraftGroupRows = 32 << 10
	maxGroupBytes     = 96 << 20

	maxDictionaryBytes = 4 << 20
)

// Write writes a whole file, and returns its size. If layout is nil, it reads the rows twice, the first
// time to find the best layout.
func Write(path string, shape *Shape, layout *Layout, rows Rows) (size int64, err error) {
	if layout == nil {
		layout, err = Survey(shape, rows)
		if err != nil {
			return 0, err
		}
	}
	w, err := Create(path, shape, layout)
	if err != nil {
		return 0, err
	}
	return w.Finish(rows(w.Add))
}

// Writer writes one file.
type Writer struct {
	file     *os.File
	out      *parquet.GenericWriter[any]
	timeUnit int64
	time     columnWriter
	columns  []columnWriter
	// singleRow is the block that AddRow reuses.
	singleRow *block

	// groupRows and groupBytes measure the current row group, before compression.
	groupRows, groupBytes int
	groupRowsLimit        int
}

// columnWriter gathers the values of one column, and passes them to the library in batches.
type columnWriter struct {
	columnLayout
	// source is the index of the column in the shape.
	source int
	out    *parquet.ColumnWriter
	batch  []parquet.Value
}

// Create starts a file for the rows that layout was made from.
func Create(path string, shape *Shape, layout *Layout) (*Writer, error) {
	schema := schemaOf(shape, layout)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	w := &Writer{
		file:           file,
		out:            parquet.NewGenericWriter[any](file, append(writerOptions(shape, layout), schema)...),
		timeUnit:       layout.timeUnit,
		singleRow:      shape.newBlock(),
		groupRowsLimit: maxGroupRows,
	}
	if layout.draft {
		w.groupRowsLimit = maxDraftGroupRows
	}

	outputFor := func(name string) *parquet.ColumnWriter {
		leaf, _ := schema.Lookup(name)
		return w.out.ColumnWriters()[leaf.ColumnIndex]
	}
	w.time.out = outputFor(shape.TimeColumn)
	for i, column := range shape.Columns {
		if layout.columns[i].present {
			w.columns = append(w.columns, columnWriter{
				columnLayout: layout.columns[i],
				source:       i,
				out:          outputFor(column.SQL),
			})
		}
	}
	return w, nil
}

func schemaOf(shape *Shape, layout *Layout) *parquet.Schema {
	group := parquet.Group{shape.TimeColumn: parquet.Encoded(timeNode(layout.timeUnit), &parquet.DeltaBinaryPacked)}
	for i, column := range shape.Columns {
		if layout.columns[i].present {
			group[column.SQL] = layout.columns[i].node(column.Kind)
		}
	}
	return parquet.NewSchema("samples", group)
}

func writerOptions(shape *Shape, layout *Layout) []parquet.WriterOption {
	compression := parquet.Compression(codec)
	if layout.draft {
		compression = parquet.Compression(&parquet.Snappy)
	}
	options := []parquet.WriterOption{
		compression,
		parquet.PageBufferSize(min(maxPageBytes, maxAllPagesBytes/(1+len(shape.Columns)))),
		parquet.ColumnPageBuffers(pageBuffers),
		parquet.DictionaryMaxBytes(maxDictionaryBytes),
		parquet.DataPageStatistics(false),
	}
	for i, column := range shape.Columns {
		// The least and the greatest value of a text field would be whole log messages.
		if layout.columns[i].present && column.Kind == sample.Text && !column.Tag {
			options = append(options, parquet.SkipPageBounds(column.SQL))
		}
	}
	return options
}

// AddRow appends one row, which has a value for each column.
func (w *Writer) AddRow(time int64, values []sample.Value) error {
	return w.Add(w.singleRow.setSingleRow(time, values))
}

// Add appends the rows of a run.
func (w *Writer) Add(run Run) error {
	for _, time := range run.Times() {
		w.time.batch = append(w.time.batch, parquet.Int64Value(time/w.timeUnit))
	}
	for i := range w.columns {
		c := &w.columns[i]
		w.groupBytes += c.add(&run.vectors[c.source], run.from, run.to, run.Columns[c.source].Kind)
	}
	w.groupRows += run.len()

	if w.groupRows >= w.groupRowsLimit || w.groupBytes >= maxGroupBytes {
		w.groupRows = 0
		w.groupBytes = 0
		return errors.Join(w.writeBatches(), w.out.Flush())
	}
	if len(w.time.batch) >= blockRows {
		return w.writeBatches()
	}
	return nil
}

// add appends some rows of a vector to the batch, and returns about how many bytes they take. It has one
// loop for each kind, so that the kind is not looked at for each value.
func (c *columnWriter) add(v *vector, from, to int, kind sample.Kind) int {
	const bytesPerValue = 8
	added := c.extendBatch(to - from)
	if v.present == nil {
		clear(added)
		return 0
	}

	size := bytesPerValue * len(added)
	present := v.present[from:to]
	switch {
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
			// The library only reads the bytes, so they need not be copied.
			added[i] = parquet.ByteArrayValue(unsafe.Slice(unsafe.StringData(text), len(text)))
			if present[i] {
				size += len(text)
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
	if !c.required {
		markNulls(added, present)
	}
	return size
}

// extendBatch lengthens the batch, and returns the new part.
func (c *columnWriter) extendBatch(count int) []parquet.Value {
	start := len(c.batch)
	c.batch = slices.Grow(c.batch, count)[:start+count]
	return c.batch[start:]
}

// markNulls sets the definition level of each value of an optional column: 1 if it is present, 0 if null.
func markNulls(values []parquet.Value, present []bool) {
	for i := range values {
		if present[i] {
			values[i] = values[i].Level(0, 1, 0)
		} else {
			values[i] = parquet.Value{}
		}
	}
}

func (w *Writer) writeBatches() error {
	if err := w.time.writeBatch(); err != nil {
		return err
	}
	for i := range w.columns {
		if err := w.columns[i].writeBatch(); err != nil {
			return err
		}
	}
	return nil
}

func (c *columnWriter) writeBatch() error {
	_, err := c.out.WriteRowValues(c.batch)
	c.batch = c.batch[:0]
	return err
}

// Finish completes the file and returns its size. It must be called even if adding the rows failed,
// with that error as addErr. After any error, the file is removed.
func (w *Writer) Finish(addErr error) (size int64, _ error) {
	writeErr := addErr
	if writeErr == nil {
		writeErr = errors.Join(w.writeBatches(), w.out.Close())
	}
	info, statErr := w.file.Stat()
	if err := errors.Join(writeErr, statErr, w.file.Close()); err != nil {
		return 0, errors.Join(err, os.Remove(w.file.Name()))
	}
	return info.Size(), nil
}
