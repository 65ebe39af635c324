package export

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"regexp"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// numberType matches the SQL types of numbers, such as UBIGINT and DECIMAL(18,3).
var numberType = regexp.MustCompile(`^(U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\))$`)

func resultColumns(result *store.Result) []column {
	columns := make([]column, len(result.Columns))
	for i, name := range result.Columns {
		columns[i] = column{Name: name, Figure: numberType.MatchString(result.Types[i])}
	}
	return columns
}

// eachRow visits the rows of a result as text, decoding one at a time.
func eachRow(result *store.Result, nullText string, visit func(cells []string) error) error {
	decoder := json.NewDecoder(bytes.NewReader(result.Rows))
	if _, err := decoder.Token(); err != nil { // the bracket that opens the list of rows
		return err
	}
	for decoder.More() {
		var values []json.RawMessage
		if err := decoder.Decode(&values); err != nil {
			return err
		}
		cells := make([]string, len(values))
		for i, value := range values {
			cells[i] = cellText(value, nullText)
		}
		if err := visit(cells); err != nil {
			return err
		}
	}
	return nil
}

// cellText returns a string without its quotes, and any other value but null as its JSON.
func cellText(value json.RawMessage, nullText string) string {
	text := nullText // Decoding null leaves it as it is.
	if err := json.Unmarshal(value, &text); err != nil {
		return string(value)
	}
	return text
}

// ResultCSV writes the answer to a SQL query as CSV. Null is an empty cell.
func ResultCSV(w io.Writer, result *store.Result) error {
	out := csv.NewWriter(w)
	columns := resultColumns(result)
	header := make([]string, len(columns))
	for i, c := range columns {
		header[i] = escapeFormula(c.Name)
	}
	if err := out.Write(header); err != nil {
		return err
	}

	err := eachRow(result, "", func(cells []string) error {
		for i := range cells {
			if !columns[i].Figure {
				cells[i] = escapeFormula(cells[i])
			}
		}
		return out.Write(cells)
	})
	out.Flush()
	if err != nil {
		return err
	}
	return out.Error()
}

// ResultTable writes the answer to a SQL query for a terminal.
func ResultTable(w io.Writer, result *store.Result) error {
	t := &table{Columns: resultColumns(result)}
	err := eachRow(result, "NULL", func(cells []string) error {
		t.addRow(cells...)
		return nil
	})
	if err != nil {
		return err
	}
	t.Note = words.Count(len(t.Rows), "row")
	return t.writeTo(w)
}
