package influx

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// Kind names a file of line protocol.
const Kind = "influx-line-protocol"

// exportHeader is what `influx_inspect export` writes above the lines.
var exportHeader = regexp.MustCompile(`(?m)^CREATE DATABASE .*$`)

// IsLine reports whether line is line protocol, and unlike Slurm's KEY=VALUE
// lists, XML, or a table's row with a space in it; and whether it ends inside a string.
func IsLine(line string) (is, open bool) {
	p := Parser{Unit: 1, text: line}
	err := p.record()
	open = errors.Is(err, errOpenString)
	return (err == nil || open || errors.As(err, new(timeError))) && p.row.Table != "" && !strings.ContainsAny(p.row.Table, "=|;<"), open
}

// ReadFile reads a file of any size, a part at a time.
func ReadFile(in io.Reader, samples *source.Samples) error {
	p := Parser{Unit: samples.Unit, DefaultTime: samples.DefaultTime}
	defer func() { samples.Untimed = p.Untimed }()
	buffer := make([]byte, 0, stream.MaxRecord)
	for first := true; ; first = false {
		var failed error
		for len(buffer) < cap(buffer) && failed == nil {
			var n int
			n, failed = in.Read(buffer[len(buffer):cap(buffer)])
			buffer = buffer[:len(buffer)+n]
		}
		end := len(buffer)
		if !errors.Is(failed, io.EOF) {
			end = bytes.LastIndexByte(buffer, '\n') + 1
		}
		text := string(buffer[:end])
		if first && strings.HasPrefix(text, "#") {
			text = exportHeader.ReplaceAllLiteralString(text, "")
		}
		rest, err := p.ParsePart(text, failed != nil, samples)
		var ambiguous *AmbiguousTime
		switch {
		case errors.As(err, &ambiguous):
			return samples.Errorf(ambiguous.Line, "%v", err)
		case err != nil || errors.Is(failed, io.EOF):
			return err
		case failed != nil:
			return stream.Failed(samples.Result, p.lines+1, failed)
		case len(buffer)-end+len(rest) > 3*sample.MaxRowBytes:
			return samples.Errorf(p.lines+1, "this line is longer than 1 MiB")
		}
		buffer = buffer[:copy(buffer, buffer[end-len(rest):])]
	}
}
