// Package source holds what all readers of users' files share: their options,
// and the result they fill. Each outside system has a folder below this one,
// and detect chooses among them.
package source

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// Options say what a file does not say about itself.
type Options struct {
	Zone   *time.Location
	Origin fleet.Time // NoTime: offsets count from 1970
	// Now is when the file is read. Records of a later time are refused, unless it is zero.
	Now     fleet.Time
	Cluster string
	Columns []string          // of a table that has no header
	Map     map[string]string // field to column
	Labels  []string          // columns to keep as labels, where there are such
	Dates   literal.DateStyle
	Decimal literal.Mark
	// WantNodes is set when the user says that the file is a node list.
	WantNodes bool
	// MaxRecords refuses a larger file; 0 is no limit.
	MaxRecords int
	Samples    SampleOptions
	// Steps takes each line of a training run, with its number. The line is valid only during the call.
	Steps func(int, *step.Line) error
}

// LabelPrefix makes a field of Options.Map a label.
const LabelPrefix = "label:"

// Fields are the names that --map takes, besides labels.
var Fields = []string{
	"id", "start", "end", "duration", "submit", "gpus", "gpu_milli", "gpu_percent", "workers", "model",
	"account", "user", "namespace", "queue", "pool", "qos", "state", "node", "cluster", "name", "limit",
	"tflops_request", "tflops_limit", "vram_bytes_request", "vram_bytes_limit",
}

// Flags are Options as the command line and the API spell them.
type Flags struct {
	Origin, Cluster, Columns, Dates, Decimal string
	Precision, Time, Node                    string
	Map                                      []string // FIELD=COLUMN, comma-separated
}

// Options checks f.
func (f Flags) Options(zone *time.Location) (Options, error) {
	o := Options{Zone: zone, Origin: fleet.NoTime, Cluster: strings.TrimSpace(f.Cluster), Map: map[string]string{}}
	var ok bool
	if o.Dates, ok = dateStyles[strings.ToLower(f.Dates)]; !ok {
		return o, fmt.Errorf("dates: use dmy, mdy or serial, not %.40q", f.Dates)
	}
	if o.Decimal, ok = decimalMarks[strings.ToLower(f.Decimal)]; !ok {
		return o, fmt.Errorf("decimal: use point or comma, not %.40q", f.Decimal)
	}
	if f.Origin != "" {
		var err error
		if o.Origin, err = literal.ParseTime(f.Origin, zone, 0); err != nil {
			return o, fmt.Errorf("origin: %w", err)
		}
	}
	if err := o.Samples.set(f, zone); err != nil {
		return o, err
	}
	for _, name := range strings.FieldsFunc(f.Columns, func(r rune) bool { return strings.ContainsRune(",|;\t\r\n", r) }) {
		o.Columns = append(o.Columns, strings.TrimSpace(name))
	}
	for pair := range strings.FieldsFuncSeq(strings.Join(f.Map, ","), func(r rune) bool { return r == ',' }) {
		if err := o.addMapping(pair); err != nil {
			return o, fmt.Errorf("map: %w", err)
		}
	}
	return o, nil
}

var (
	dateStyles   = map[string]literal.DateStyle{"": literal.UnknownDates, "dmy": literal.DayFirst, "mdy": literal.MonthFirst, "serial": literal.Serial}
	decimalMarks = map[string]literal.Mark{"": literal.UnknownMark, "point": literal.Point, ".": literal.Point, "comma": literal.Comma, ",": literal.Comma}
)

func (o *Options) addMapping(pair string) error {
	field, column, found := strings.Cut(pair, "=")
	if field, column = strings.TrimSpace(field), strings.TrimSpace(column); !found || column == "" {
		return fmt.Errorf("%.40q is not FIELD=COLUMN, such as gpus=num_gpu", pair)
	}
	if !strings.HasPrefix(field, LabelPrefix) {
		if field = strings.ToLower(field); !slices.Contains(Fields, field) {
			return fmt.Errorf("unknown field %.40q; %s", field, words.Suggest(field, Fields))
		}
	}
	o.Map[field] = column
	return nil
}

// Clock returns a reader of times that follows o.
func (o *Options) Clock() *literal.Clock {
	return &literal.Clock{Zone: o.Zone, Origin: o.OriginOrEpoch(), Style: func() literal.DateStyle { return o.Dates }}
}

// OriginOrEpoch is the instant that offset 0 stands for.
func (o *Options) OriginOrEpoch() fleet.Time {
	if o.Origin.Known() {
		return o.Origin
	}
	return 0
}
