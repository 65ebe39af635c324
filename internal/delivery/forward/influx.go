package forward

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/model/sample"
)

// encodeRows returns the lines, and a refusal if the format could not hold them all.
func encodeRows(format string, unit time.Duration, rows []sample.Row) ([]byte, error) {
	e, err := encode.New(format)
	if err != nil {
		return nil, err
	}
	e.SetPrecision(unit)
	for i := range rows {
		if len(rows[i].Fields) > 0 {
			rows[i].Encode(e)
		}
	}
	if e.Err() == nil {
		return e.Bytes(), nil
	}
	body, refused := slices.Clone(e.Bytes()), refusal{error: e.Err()}
	for i := range rows {
		e.Reset()
		if rows[i].Encode(e); e.Err() != nil && len(rows[i].Fields) > 0 {
			refused.rows++
		}
	}
	return body, refused
}

// dropText leaves out text fields, for a target that has only numbers.
func dropText(row *sample.Row) {
	row.Fields = slices.DeleteFunc(row.Fields, func(f sample.Field) bool { return f.Kind == sample.Text })
}

type influxSender struct {
	endpoint
	// signed is set for InfluxDB 1, which refuses unsigned integers.
	signed bool
}

func newInflux(t Target, address *url.URL) (*influxSender, error) {
	if t.Type == "victoriametrics" && strings.Trim(address.Path, "/") == "" {
		address = address.JoinPath("write")
	}
	if !strings.HasSuffix(address.Path, "write") {
		return nil, errors.New("the url must be that of a write, such as http://HOST:8086/write?db=gpus or http://HOST:8086/api/v2/write?org=lab&bucket=gpus")
	}
	query := address.Query()
	query.Del("precision") // every version then takes nanoseconds
	address.RawQuery = query.Encode()
	s := &influxSender{endpoint{t, address, "Token"}, !strings.Contains(address.Path, "/api/")}
	if t.Type == "victoriametrics" {
		s.scheme = "Bearer"
	}
	return s, nil
}

// droppedCount is how InfluxDB says how many points of a partial write it refused.
var droppedCount = regexp.MustCompile(`dropped=([1-9]\d*)`)

func (s *influxSender) send(ctx context.Context, rows []sample.Row) error {
	for i := range rows {
		if s.Type == "victoriametrics" {
			dropText(&rows[i]) // it would store each as 0
		}
		for j := 0; s.signed && j < len(rows[i].Fields); j++ {
			if f := &rows[i].Fields[j]; f.Kind == sample.Uint {
				if signed, exact := f.As(sample.Int); exact {
					f.Value = signed
				}
			}
		}
	}
	body, unencoded := encodeRows(encode.Influx, time.Nanosecond, rows)
	if len(body) == 0 {
		return unencoded
	}
	_, err := s.post(ctx, s.address, "text/plain; charset=utf-8", body, true)
	if err == nil {
		return unencoded
	}
	refused := len(rows)
	if answer := (statusError{}); errors.As(err, &answer) {
		if count := droppedCount.FindStringSubmatch(answer.text); count != nil {
			refused, _ = strconv.Atoi(count[1]) // too large, it is the largest int
		}
	}
	return refusalOf(err, min(refused, len(rows)))
}
