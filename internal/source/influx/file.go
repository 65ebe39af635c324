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

// Kind is the kind of a file of line protocol.
const Kind = "influx-line-protocol"

// exportHeader matches the statement that `influx_inspect export` writes above the lines.
var exportHeader = regexp.MustCompile(`(?m)^CREATE DATABASE .*$`)

// IsLine reports whether line looks like line protocol, and whether it ends inside a string.
func IsLine(line string) (valid, endsInString bool) {
	p := Parser{Unit: 1, text: line}
	err := p.parseLine()
	endsInString = errors.Is(err, errOpenString)
	parses := err == nil || endsInString || isTimeError(err)
	// Slurm's KEY=VALUE lists, XML, and a table's row with a space in it can parse too, but give an odd measurement.
	hasUsualMeasurement := p.row.Table != "" && !strings.ContainsAny(p.row.Table, "=|;<")
	return parses && hasUsualMeasurement, endsInString
}

// maxUnread is how much of the buffer an unfinished line may take. It leaves room to read more.
const maxUnread = 3 * sample.MaxRowBytes

// ReadFile reads a file of any size, one part at a time.
func ReadFile(in io.Reader, samples *source.Samples) error {
	p := Parser{Unit: samples.Unit, DefaultTime: samples.DefaultTime}
	defer func() { samples.Untimed = p.Untimed }()
	buffer := make([]byte, 0, stream.MaxRecord)
	for isFirst := true; ; isFirst = false {
		var readErr error
		buffer, readErr = stream.Fill(in, buffer)
		atEOF := errors.Is(readErr, io.EOF)
		end := len(buffer)
		if !atEOF {
			end = bytes.LastIndexByte(buffer, '\n') + 1
		}
		text := string(buffer[:end])
		if isFirst && strings.HasPrefix(text, "#") {
			text = exportHeader.ReplaceAllLiteralString(text, "")
		}

		rest, err := p.ParsePart(text, readErr != nil, samples)
		if ambiguous, ok := errors.AsType[*AmbiguousTime](err); ok {
			return samples.Errorf(ambiguous.Line, "%v", err)
		}
		if err != nil || atEOF {
			return err
		}
		if readErr != nil {
			return stream.Failed(samples.Result, p.linesRead+1, readErr)
		}
		unread := buffer[end-len(rest):]
		if len(unread) > maxUnread {
			return samples.Errorf(p.linesRead+1, "this line is longer than 1 MiB")
		}
		buffer = append(buffer[:0], unread...)
	}
}
