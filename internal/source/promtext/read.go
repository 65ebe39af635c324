package promtext

import (
	"bytes"
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// The kinds of file.
const (
	KindPrometheus  = "prometheus-text"
	KindOpenMetrics = "openmetrics"
)

var metadataLine = regexp.MustCompile(`^#[ \t]+(TYPE \S+ [a-z]+\s*$|HELP [a-zA-Z_:]|UNIT [a-zA-Z_:]|EOF)`)

// IsLine reports whether line is of either format, and whether it could be of
// no other: "gpu01 8" could as well be a list of nodes.
func IsLine(line string) (is, surely bool) {
	if metadataLine.MatchString(line) {
		return true, true
	}
	var p point
	is = parsePoint(line, false, &p) == nil
	return is, is && len(p.labels) > 0
}

// KindOf tells the formats apart by the line that OpenMetrics ends with. A file
// too long for that to be seen is read by the looser rules.
func KindOf(text *stream.Text) string {
	if bytes.HasPrefix(text.Head, []byte("# EOF")) || bytes.Contains(text.Head, []byte("\n# EOF")) {
		return KindOpenMetrics
	}
	return KindPrometheus
}

// Read makes each sample a row of the table with its name, in the field "value".
func Read(text *stream.Text, samples *source.Samples) error {
	r := reader{samples: samples, strict: samples.Kind == KindOpenMetrics}
	r.families = families{claimed: map[string]bool{}, late: r.reject}
	err := stream.Lines(text, samples.Result, r.line)
	r.families.end()
	return err
}

type reader struct {
	samples       *source.Samples
	strict, ended bool
	families      families
	point         point
	row           sample.Row
}

func (r *reader) reject(line int, err error) {
	r.samples.Reject(sample.Rejectf(line, sample.BadSyntax, "%v", err))
}

func (r *reader) line(number int, text []byte) error {
	if isPoint, bad := r.parse(number, string(text)); bad != nil {
		r.reject(number, bad)
	} else if isPoint {
		return r.add(number)
	}
	return nil
}

func (r *reader) add(number int) error {
	at, ok := r.time(r.point.time)
	if !ok && r.strict {
		// The line is sound by the specification, which sets no range.
		r.samples.Report.Records++
		r.samples.Skip("samples out of range")
		r.samples.Remark(number, "a timestamp is not between 1970 and 2199, so its sample was left out")
		return nil
	} else if !ok {
		r.samples.Reject(sample.Rejectf(number, sample.BadTime, "the timestamp %.40s is not between 1970 and 2199", r.point.time))
		return nil
	}
	r.row.SetMetric(r.point.name, sample.FloatValue(r.point.value))
	r.row.Tags, r.row.Time, r.row.Line = r.point.labels, at, number
	return r.samples.Add(&r.row)
}

func (r *reader) parse(number int, line string) (isPoint bool, _ error) {
	trimmed := strings.TrimSpace(line)
	switch {
	case !r.strict && (trimmed == "" || trimmed[0] == '#'), r.ended && trimmed == "":
		return false, nil
	case !r.strict:
		return true, parsePoint(trimmed, false, &r.point)
	case r.ended:
		return false, errors.New("OpenMetrics has nothing after # EOF; import joined files one by one")
	case line == "# EOF":
		r.ended = true
		return false, nil
	case trimmed == "":
		return false, errors.New("OpenMetrics has no blank lines")
	case line[0] == '#':
		return false, r.families.metadata(line)
	}
	if err := parsePoint(line, true, &r.point); err != nil {
		return false, err
	}
	return true, r.families.point(&r.point, number)
}

// time reads seconds in OpenMetrics, and milliseconds in Prometheus' format.
func (r *reader) time(text string) (nanos int64, ok bool) {
	if text == "" {
		r.samples.Untimed++
		return r.samples.DefaultTime, true
	}
	const second = 1000 * sample.Millisecond
	rough, _ := strconv.ParseFloat(text, 64) // parsePoint has checked it
	unit := sample.Millisecond
	switch {
	case r.samples.Unit != 0:
		unit = r.samples.Unit
	case r.strict || rough >= 1e9 && rough < 1e10: // OpenMetrics whose end we have not seen
		unit = second
	}
	if rough *= float64(unit); rough < float64(sample.MinTime) || rough >= float64(sample.MaxTime) {
		return 0, false
	}
	if ticks, err := strconv.ParseInt(text, 10, 64); err == nil || rough == 0 {
		return ticks * unit, true
	}
	exact, ok := new(big.Rat).SetString(text)
	if !ok {
		return 0, false
	}
	exact.Mul(exact, big.NewRat(unit, 1))
	return new(big.Int).Div(exact.Num(), exact.Denom()).Int64(), true
}
