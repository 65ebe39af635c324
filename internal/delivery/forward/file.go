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

// fileSender appends whole lines to a file that it rotates.
type fileSender struct {
	format    string
	precision time.Duration
	out       *lumberjack.Logger
	// whole is set while the file is known to end with a whole line.
	whole bool
}

func newFile(t Target) (*fileSender, error) {
	const defaultBytes, defaultKeep = 100 << 20, 10
	s := &fileSender{
		format: strings.ToLower(cmp.Or(t.Format, encode.Influx)), precision: cmp.Or(t.Precision, time.Millisecond),
		out: &lumberjack.Logger{Filename: t.Path, MaxSize: int(max(1, cmp.Or(t.FileBytes, defaultBytes)>>20)), MaxBackups: cmp.Or(t.Keep, defaultKeep)},
	}
	if t.Path == "" {
		return nil, errors.New("it needs a path")
	}
	e, err := encode.New(s.format)
	if err != nil {
		return nil, err
	}
	e.SetPrecision(s.precision)
	return s, e.Err()
}

func (s *fileSender) prepare(context.Context) error { return nil }
func (s *fileSender) close() error                  { return s.out.Close() }

func (s *fileSender) encode(rows []sample.Row) ([]byte, error) {
	if s.format != encode.OTel {
		return encodeRows(s.format, s.precision, rows)
	}
	lines, readings := splitSignals(rows)
	body, unencoded := encodeRows(s.format, s.precision, readings)
	if len(lines) == 0 {
		return body, unencoded
	}
	request, err := protojson.Marshal(logsOf(lines))
	if err != nil {
		return body, refusal{error: err, rows: len(lines)}
	}
	return append(append(body, request...), '\n'), unencoded
}

func (s *fileSender) send(_ context.Context, rows []sample.Row) error {
	body, unencoded := s.encode(rows)
	if len(body) > s.out.MaxSize<<20 {
		return refusal{errors.New("a row is larger than a file may be"), len(rows), halves}
	}
	if !s.whole {
		if err := errors.Join(s.out.Close(), dropTornLine(s.out.Filename)); err != nil {
			return err
		}
	}
	_, err := s.out.Write(body)
	if s.whole = err == nil; err != nil {
		return err
	}
	// The rows leave the queue next, and lumberjack never syncs.
	file, err := os.Open(s.out.Filename)
	if err != nil {
		s.whole = false // it was moved away, and the next try starts another
		return err
	}
	return cmp.Or(errors.Join(file.Sync(), file.Close()), unencoded)
}

// dropTornLine removes what a crash or a full disk left of a line. Its row is
// still in the queue.
func dropTornLine(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	end, block := info.Size(), make([]byte, 64<<10)
	for found := -1; end > 0 && found < 0; {
		start := max(0, end-int64(len(block)))
		if _, err := file.ReadAt(block[:end-start], start); err != nil {
			return err
		}
		found = bytes.LastIndexByte(block[:end-start], '\n')
		end = start + int64(found) + 1
	}
	return file.Truncate(end)
}
