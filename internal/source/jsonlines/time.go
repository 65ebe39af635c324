package jsonlines

import (
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/text/literal"
)

// plainNumber limits the digits and the exponent, so that big.Rat never has much work.
var plainNumber = regexp.MustCompile(`^-?\d{1,30}(\.\d{1,30})?([eE][+-]?\d{1,2})?$`)

// readTime returns the time of a sample in Unix nanoseconds. The value is a number, which may be in quotes, or a date.
func (r *reader) readTime(raw json.RawMessage) (int64, error) {
	text := strings.TrimSpace(strings.Trim(string(raw), `"`))
	switch {
	case text == "" || text == "null":
		r.samples.Untimed++
		return r.samples.DefaultTime, nil
	case plainNumber.MatchString(text):
		return r.readUnixTime(text)
	}
	moment, err := r.clock.Parse([]byte(text))
	if err != nil {
		return 0, fmt.Errorf("ts: %w", err)
	}
	if !moment.Known() {
		return 0, fmt.Errorf("ts: %.40q is not a time", text)
	}
	return int64(moment.Early) * sample.Millisecond, nil
}

// readUnixTime reads a plainNumber of milliseconds, or of the unit that --precision names.
func (r *reader) readUnixTime(text string) (int64, error) {
	ticks, _ := new(big.Rat).SetString(text) // the pattern has checked it
	unit := r.samples.Unit
	if unit == 0 {
		if looksLikeSeconds(ticks) {
			return 0, &literal.AmbiguousError{Message: "ts " + text +
				" is in January 1970 as milliseconds, and looks like seconds; say which with --precision ms or s"}
		}
		unit = sample.Millisecond
	}
	exact := ticks.Mul(ticks, big.NewRat(unit, 1))
	nanos := new(big.Int).Div(exact.Num(), exact.Denom())
	if !nanos.IsInt64() {
		return 0, fmt.Errorf("ts %s is not between 1970 and 2199; if it is not in milliseconds, give --precision", text)
	}
	return nanos.Int64(), nil
}

// looksLikeSeconds reports whether a number has ten digits, as Unix seconds have had since 2001.
func looksLikeSeconds(ticks *big.Rat) bool {
	value, _ := ticks.Float64()
	return value >= 1e9 && value < 1e10
}
