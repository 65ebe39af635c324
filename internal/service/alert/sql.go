package alert

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// clockOrQuoted finds the ways to ask for the time, and the places where those words are only text.
var clockOrQuoted = regexp.MustCompile(`(?is)'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$now\b|\bnow\s*\(\s*\)|\bcurrent_timestamp\b)`)

// asOf makes a query's clock show a time.
func asOf(query string, now fleet.Time) string {
	return clockOrQuoted.ReplaceAllStringFunc(query, func(found string) string {
		if strings.ContainsAny(found[:1], `'"-/`) {
			return found
		}
		return "TIMESTAMP '" + now.In(time.UTC).Format("2006-01-02 15:04:05.000") + "'"
	})
}

func (r *Rule) query(w *World) (*store.Result, error) {
	if w.SQL == nil {
		return nil, store.ErrNoSamples
	}
	result, err := w.SQL(asOf(r.SQL, w.Now))
	for i := 0; err == nil && i < len(result.Columns); i++ {
		if name := result.Columns[i]; isLabel(result.Types[i]) && (!labelName.MatchString(name) || name == "alertname") {
			err = fmt.Errorf("the column %.60q cannot be a label; name it with AS", name)
		}
	}
	return result, err
}

func isLabel(sqlType string) bool { return sqlType == "VARCHAR" }

func checkSQL(r *Rule, w *World) (matches []match, _ error) {
	result, err := r.query(w)
	if err != nil {
		return nil, err
	}
	var rows [][]any
	decoder := json.NewDecoder(bytes.NewReader(result.Rows))
	decoder.UseNumber()
	if err := decoder.Decode(&rows); err != nil {
		return nil, err
	}
	for _, row := range rows {
		matches = append(matches, r.matchOf(result, row))
	}
	return matches, nil
}

// matchOf makes labels of a row's text, and values of the rest.
func (r *Rule) matchOf(result *store.Result, row []any) match {
	m := match{labels: map[string]string{}, values: map[string]any{}}
	var key, told []string
	for i, name := range result.Columns {
		value := row[i]
		if number, isNumber := value.(json.Number); isNumber {
			if whole, err := number.Int64(); err == nil && !slices.Contains([]string{"DOUBLE", "FLOAT"}, result.Types[i]) {
				value = whole
			} else {
				value, _ = number.Float64() // it is one
			}
		}
		if text, _ := value.(string); isLabel(result.Types[i]) {
			m.labels[name], key = text, append(key, text)
		} else if m.values[name] = value; value == nil {
			m.values[name] = unknown{}
		}
		if number, isFloat := value.(float64); isFloat {
			value = strconv.FormatFloat(number, 'g', 6, 64)
		}
		if value != nil {
			told = append(told, fmt.Sprint(name, "=", value))
		}
	}
	m.key, m.summary = keyOf(key...), r.Name+": "+strings.Join(told, ", ")
	return m
}

// unknown is a null in a template, whatever it is formatted as.
type unknown struct{}

func (unknown) Format(out fmt.State, _ rune) { _, _ = out.Write([]byte("unknown")) } // fmt's own buffer

// Try runs a rule's SQL once, and its templates on a row of that shape.
func (r *Rule) Try(w *World) error {
	if r.SQL == "" {
		return nil
	}
	result, err := r.query(w)
	if err != nil {
		return err
	}
	row := make([]any, len(result.Columns))
	for i, sqlType := range result.Types {
		switch row[i] = "1"; {
		case strings.Contains(sqlType, "INT") && sqlType != "INTERVAL", sqlType == "DOUBLE", sqlType == "FLOAT":
			row[i] = json.Number("1")
		case sqlType == "BOOLEAN":
			row[i] = true
		}
	}
	if err := r.fill(new(r.matchOf(result, row))); err != nil {
		return fmt.Errorf("%w; the columns are %s", err, strings.Join(result.Columns, ", "))
	}
	return nil
}
