package forward

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/model/sample"
)

// influxSender posts line protocol to InfluxDB or VictoriaMetrics.
type influxSender struct {
	endpoint
	// needsSignedIntegers is set for InfluxDB 1, which refuses unsigned ones.
	needsSignedIntegers bool
}

func newInfluxSender(e endpoint) (*influxSender, error) {
	if e.Type == typeInflux {
		e.tokenScheme = "Token"
	}
	if e.Type == typeVictoriaMetrics && strings.Trim(e.address.Path, "/") == "" {
		e.address = e.address.JoinPath("write")
	}
	if !strings.HasSuffix(e.address.Path, "write") {
		return nil, errors.New("the url must be that of a write, such as http://HOST:8086/write?db=gpus or " +
			"http://HOST:8086/api/v2/write?org=lab&bucket=gpus")
	}
	query := e.address.Query()
	query.Del("precision") // Without it, every version takes nanoseconds.
	e.address.RawQuery = query.Encode()
	isVersion1 := !strings.Contains(e.address.Path, "/api/")
	return &influxSender{endpoint: e, needsSignedIntegers: isVersion1}, nil
}

func (s *influxSender) send(ctx context.Context, rows []sample.Row) error {
	for i := range rows {
		if s.Type == typeVictoriaMetrics {
			dropTextFields(&rows[i]) // It would store each one as 0.
		}
		if s.needsSignedIntegers {
			makeSigned(&rows[i])
		}
	}
	lines, encodeErr := encodeRows(encode.Influx, time.Nanosecond, rows)
	if len(lines) == 0 {
		return encodeErr
	}
	if _, err := s.postGzipped(ctx, s.address, "text/plain; charset=utf-8", lines); err != nil {
		return asRefusal(err, refusedRows(err, len(rows)))
	}
	return encodeErr
}

// makeSigned turns a row's unsigned integers into signed ones, where they fit.
func makeSigned(row *sample.Row) {
	for i := range row.Fields {
		field := &row.Fields[i]
		if field.Kind != sample.Uint {
			continue
		}
		if signed, fits := field.As(sample.Int); fits {
			field.Value = signed
		}
	}
}

// droppedCount matches the part of InfluxDB's answer that says how many points of a partial write it refused.
var droppedCount = regexp.MustCompile(`dropped=([1-9]\d*)`)

// refusedRows returns how many of the rows that were sent a failure applies to.
func refusedRows(err error, sent int) int {
	answer, _ := errors.AsType[statusError](err)
	match := droppedCount.FindStringSubmatch(answer.body)
	if match == nil {
		return sent
	}
	dropped, _ := strconv.Atoi(match[1]) // A number that is too large becomes the largest int.
	return min(dropped, sent)
}
