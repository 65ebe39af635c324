package config

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Samples are the parts of the config file that concern telemetry.
type Samples struct {
	Retention   store.RetentionChange
	Limits      sample.Limits
	QueryLimits store.QueryLimits
	Targets     []forward.Target
}

func (s *Samples) parse(fields map[string]strictyaml.Value, path pathOf) {
	s.Retention = store.RetentionChange{Raw: retentionIn(fields["retention"]), Hourly: retentionIn(fields["hourly_retention"])}
	limits := fields["limits"].Fields(keysUnder("limits"), nil)
	s.Limits = sample.Limits{Tables: countIn(limits["tables"]), Columns: countIn(limits["columns"]), Series: countIn(limits["series"])}
	s.QueryLimits = store.QueryLimits{Memory: sizeIn(limits["query_memory"], 128<<20), Rows: countIn(limits["query_rows"])}
	if value := limits["query_time"]; value.Present() {
		var err error
		if s.QueryLimits.Time, err = time.ParseDuration(value.Text()); err != nil || s.QueryLimits.Time <= 0 {
			value.Fail("use a time such as 30s or 2m")
		}
	}
	for _, item := range fields["forward"].List() {
		target := parseTarget(item, path)
		if slices.ContainsFunc(s.Targets, func(t forward.Target) bool { return t.Name == target.Name }) {
			item.Fail("two targets are called %q; give each a name", target.Name)
		}
		s.Targets = append(s.Targets, target)
	}
}

var commonTargetKeys = []string{"type", "name", "tables", "queue"}

// targetKeys are those that a type of target takes, beside the keys of all.
var targetKeys = map[string][]string{
	"file":     {"path", "format", "precision", "file_size", "keep"},
	"greptime": {"url", "user", "password_file", "database", "retention"},
}

func parseTarget(item strictyaml.Value, path pathOf) forward.Target {
	var t forward.Target
	for _, pair := range item.Pairs() {
		if fleet.Fold(pair.Key) == "type" {
			t.Type = fleet.Fold(pair.Text())
		}
	}
	if !slices.Contains(forward.Types, t.Type) {
		item.Check(t.Check())
		return t
	}
	keys, ok := targetKeys[t.Type]
	if !ok {
		keys = []string{"url", "token_file", "user", "password_file"}
	}
	fields := item.Fields(slices.Concat(commonTargetKeys, keys), nil)
	t.Name, t.QueueBytes = cmp.Or(fields["name"].Text(), t.Type), sizeIn(fields["queue"], 1<<20)
	for _, table := range fields["tables"].List() {
		t.Tables = append(t.Tables, table.Text())
	}
	t.Path, t.Format, t.FileBytes, t.Keep = path(fields["path"]), fields["format"].Text(), sizeIn(fields["file_size"], 1<<20), countIn(fields["keep"])
	t.URL, t.User, t.Database = fields["url"].Text(), fields["user"].Text(), fields["database"].Text()
	t.Retention = *cmp.Or(retentionIn(fields["retention"]), new(sample.Retention))
	for key, secret := range map[string]*string{"token_file": &t.Token, "password_file": &t.Password} {
		if name := path(fields[key]); name != "" {
			var err error
			*secret, err = ReadSecret(name)
			fields[key].Check(err)
		}
	}
	if value := fields["precision"]; value.Present() {
		unit, err := sample.ParsePrecision(value.Text())
		value.Check(err)
		t.Precision = time.Duration(unit)
	}
	item.Check(t.Check())
	return t
}

func retentionIn(value strictyaml.Value) *sample.Retention {
	if !value.Present() {
		return nil
	}
	retention, err := sample.ParseRetention(value.Text())
	value.Check(err)
	return &retention
}

// countIn and sizeIn return 0 for a key that is not there.
func countIn(value strictyaml.Value) int {
	count, err := strconv.Atoi(value.Text())
	if value.Present() && (err != nil || count < 1) {
		value.Fail("use a whole number above 0, with no separators")
	}
	return count
}

func sizeIn(value strictyaml.Value, least uint64) int64 {
	size, err := humanize.ParseBytes(value.Text())
	if value.Present() && (err != nil || size < least || size >= 1<<60) {
		value.Fail("use a size such as 512MiB or 2GiB, of at least %s", humanize.IBytes(least))
	}
	return int64(size)
}
