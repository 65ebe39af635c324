package config

// This file has the types of single values that more than one section uses. Each parses and checks its
// own text, and is zero if its key was left out.

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// toggle is true, false, yes or no, in any letter case.
type toggle struct{ given, on bool }

func (t *toggle) UnmarshalText(text []byte) error {
	switch fleet.Fold(string(text)) {
	case "true", "yes":
		*t = toggle{given: true, on: true}
	case "false", "no":
		*t = toggle{given: true, on: false}
	default:
		return errors.New("use true or false")
	}
	return nil
}

// or returns the toggle's value, or fallback if its key was left out.
func (t toggle) or(fallback bool) bool {
	if !t.given {
		return fallback
	}
	return t.on
}

// ParseLength reads a length of time such as "30s" or "90d". A plain number is in seconds.
func ParseLength(text string) (time.Duration, error) {
	const longest = 20 * 366 * fleet.Day
	length, err := literal.Numbers{}.Duration([]byte(text), fleet.Second)
	if err != nil || length < 0 || length > longest {
		return 0, fmt.Errorf("%.40q is not a length of time, such as 30s or 90d", text)
	}
	return time.Duration(length) * time.Millisecond, nil
}

// duration is a length of time as ParseLength reads it.
type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	length, err := ParseLength(string(text))
	*d = duration(length)
	return err
}

// count is a whole number above 0.
type count int

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 {
		return errors.New("use a whole number above 0, with no separators")
	}
	*c = count(n)
	return nil
}

// parseURL reads an HTTP or HTTPS URL. Its error does not repeat the text, which may be a secret.
func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, errors.New("it needs a URL that starts with http:// or https://")
	}
	return address, nil
}
