package config

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Samples are the settings that concern telemetry.
type Samples struct {
	Retention   store.RetentionChange
	Limits      sample.Limits
	QueryLimits store.QueryLimits
	Targets     []forward.Target
}

type limitsYAML struct {
	Tables      count       `yaml:"tables"`
	Columns     count       `yaml:"columns"`
	Series      count       `yaml:"series"`
	QueryTime   queryTime   `yaml:"query_time"`
	QueryMemory queryMemory `yaml:"query_memory"`
	QueryRows   count       `yaml:"query_rows"`
}

func (r reader) samples(written *fileYAML) (Samples, error) {
	targets, err := r.targets(written.Forward)
	if err != nil {
		return Samples{}, err
	}
	limits := written.Limits
	return Samples{
		Retention: store.RetentionChange{Raw: written.Retention.value, Hourly: written.HourlyRetention.value},
		Limits: sample.Limits{
			Tables:  int(limits.Tables),
			Columns: int(limits.Columns),
			Series:  int(limits.Series),
		},
		QueryLimits: store.QueryLimits{
			Time:   time.Duration(limits.QueryTime),
			Memory: int64(limits.QueryMemory),
			Rows:   int(limits.QueryRows),
		},
		Targets: targets,
	}, nil
}

// retention is how long samples are kept. Its value is nil if the key was left out.
type retention struct{ value *sample.Retention }

func (r *retention) UnmarshalText(text []byte) error {
	parsed, err := sample.ParseRetention(string(text))
	r.value = &parsed
	return err
}

// queryTime is how long one query may run.
type queryTime time.Duration

func (t *queryTime) UnmarshalText(text []byte) error {
	length, err := time.ParseDuration(string(text))
	if err != nil || length <= 0 {
		return errors.New("use a time such as 30s or 2m")
	}
	*t = queryTime(length)
	return nil
}

// queryMemory is how many bytes one query may use.
type queryMemory int64

func (m *queryMemory) UnmarshalText(text []byte) error {
	size, err := parseSize(string(text), 128*humanize.MiByte)
	*m = queryMemory(size)
	return err
}

// parseSize reads a number of bytes, such as "512MiB".
func parseSize(text string, least uint64) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size < least || size >= humanize.EiByte {
		return 0, fmt.Errorf("use a size such as 512MiB or 2GiB, of at least %s", humanize.IBytes(least))
	}
	return int64(size), nil
}
