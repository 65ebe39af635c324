package forward

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/model/sample"
)

const bytesPerMiB = 1 << 20

// fileSender appends whole lines to a file, which it rotates.
type fileSender struct {
	format    string
	precision time.Duration
	out       *lumberjack.Logger
	// endsWithWholeLine is false at the start and after a failed write, when the last line may be torn.
	endsWithWholeLine bool
}

func newFileSender(t Target) (*fileSender, error) {
	const (
		defaultFileBytes = 100 * bytesPerMiB
		defaultKeep      = 10
	)
	if t.Path == "" {
		return nil, errors.New("it needs a path")
	}
	s := &fileSender{
		format:    strings.ToLower(cmp.Or(t.Format, encode.Influx)),
		precision: cmp.Or(t.Precision, time.Millisecond),
		out: &lumberjack.Logger{
			Filename:   t.Path,
			MaxSize:    int(max(1, cmp.Or(t.FileBytes, defaultFileBytes)/bytesPerMiB)),
			MaxBackups: cmp.Or(t.Keep, defaultKeep),
		},
	}
	// This encoder only checks the format and the precision.
	encoder, err := encode.New(s.format)
	if err != nil {
		return nil, err
	}
	encoder.SetPrecision(s.precision)
	return s, encoder.Err()
}

func (s *fileSender) prepare(context.Context) error { return nil }

func (s *fileSender) close() error { return s.out.Close() }

func (s *fileSender) send(_ context.Context, rows []sample.Row) error {
	lines, encodeErr := s.encode(rows)
	if len(lines) > s.out.MaxSize*bytesPerMiB {
		return refusal{cause: errors.New("a row is larger than a file may be"), rows: len(rows), split: splitInHalves}
	}
	if err := s.write(lines); err != nil {
		return err
	}
	return encodeErr
}

// encode returns the lines of the rows that the format can hold, and a refusal if there were others.
func (s *fileSender) encode(rows []sample.Row) ([]byte, error) {
	if s.format != encode.OTel {
		return encodeRows(s.format, s.precision, rows)
	}
	logRows, metricRows := splitSignals(rows)
	lines, encodeErr := encodeRows(s.format, s.precision, metricRows)
	if len(logRows) == 0 {
		return lines, encodeErr
	}
	logLine, err := protojson.Marshal(logsOf(logRows))
	if err != nil {
		return lines, refusal{cause: err, rows: len(logRows)}
	}
	lines = append(lines, logLine...)
	return append(lines, '\n'), encodeErr
}

// write appends lines to the file, and returns once they are synced.
func (s *fileSender) write(lines []byte) error {
	if !s.endsWithWholeLine {
		if err := errors.Join(s.out.Close(), dropTornLine(s.out.Filename)); err != nil {
			return err
		}
	}
	s.endsWithWholeLine = false
	if _, err := s.out.Write(lines); err != nil {
		return err
	}
	// The rows leave the queue next, and lumberjack never syncs, so the file is opened again to do that.
	file, err := os.Open(s.out.Filename)
	if err != nil {
		return err // The file has been moved away. The next try closes it, and starts another.
	}
	s.endsWithWholeLine = true
	return errors.Join(file.Sync(), file.Close())
}

// dropTornLine removes the part of a line that a crash or a full disk left at the end of a file. The line's row is
// still in the queue.
func dropTornLine(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	end, err := endOfLastLine(file)
	if err != nil {
		return err
	}
	return file.Truncate(end)
}

// endOfLastLine returns the offset after a file's last newline, or 0 if it has none.
func endOfLastLine(file *os.File) (int64, error) {
	const blockBytes = 64 << 10
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	buffer := make([]byte, blockBytes)
	for end := info.Size(); end > 0; end -= blockBytes {
		start := max(0, end-blockBytes)
		block := buffer[:end-start]
		if _, err := file.ReadAt(block, start); err != nil {
			return 0, err
		}
		if newline := bytes.LastIndexByte(block, '\n'); newline >= 0 {
			return start + int64(newline) + 1, nil
		}
	}
	return 0, nil
}
