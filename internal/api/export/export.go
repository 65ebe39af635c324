// Package export writes statements for people and for other programs.
package export

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

// Format is a way to write a statement.
type Format struct {
	Name, MediaType, Extension string
	// needsTrend formats draw a chart over time, from a second statement.
	needsTrend bool
	write      func(w io.Writer, statement, trend *ledger.Statement) error
}

var formats = []Format{
	{"table", "text/plain; charset=utf-8", "txt", false, func(w io.Writer, s, _ *ledger.Statement) error { return Table(w, s) }},
	{"json", "application/json", "json", false, func(w io.Writer, s, _ *ledger.Statement) error { return JSON(w, s) }},
	{"csv", "text/csv; charset=utf-8", "csv", false, func(w io.Writer, s, _ *ledger.Statement) error { return CSV(w, s) }},
	{"focus", "text/csv; charset=utf-8", "focus.csv", false, func(w io.Writer, s, _ *ledger.Statement) error { return Focus(w, s) }},
	{"parquet", "application/vnd.apache.parquet", "focus.parquet", false, func(w io.Writer, s, _ *ledger.Statement) error { return FocusParquet(w, s) }},
	{"html", "text/html; charset=utf-8", "html", true, HTML},
}

// FormatNames lists the formats.
func FormatNames() []string {
	names := make([]string, len(formats))
	for i, format := range formats {
		names[i] = format.Name
	}
	return names
}

// FormatNamed looks a format up.
func FormatNamed(name string) (Format, error) {
	for _, format := range formats {
		if format.Name == name {
			return format, nil
		}
	}
	return Format{}, fmt.Errorf("format: there is no %.20q; %s", name, words.Suggest(name, FormatNames()))
}

// Render draws up the statement that request asks for, and writes it.
func (f Format) Render(w io.Writer, request ledger.Request, draw func(ledger.Request) (*ledger.Statement, error)) (*ledger.Statement, error) {
	if f.Name == "focus" || f.Name == "parquet" {
		request.By = withFocusKeys(request.By)
	}
	statement, err := draw(request)
	if err != nil {
		return nil, err
	}
	var trend *ledger.Statement
	if f.needsTrend {
		request.By, request.Offset, request.Limit = string(trendKey(statement)), 0, 0
		if trend, err = draw(request); err != nil {
			return nil, err
		}
	}
	return statement, f.write(w, statement, trend)
}

// JSON writes any answer as indented JSON.
func JSON(w io.Writer, answer any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(answer)
}
