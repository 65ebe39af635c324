package export

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

var numberType = regexp.MustCompile(`^(U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\))$`)

// eachRow gives visit the cells of each row of a result, as text.
func eachRow(result *store.Result, null string, visit func([]string) error) error {
	decoder := json.NewDecoder(bytes.NewReader(result.Rows))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		var values []json.RawMessage
		if err := decoder.Decode(&values); err != nil {
			return err
		}
		cells := make([]string, len(values))
		for i, value := range values {
			if cells[i] = null; json.Unmarshal(value, &cells[i]) != nil {
				cells[i] = string(value)
			}
		}
		if err := visit(cells); err != nil {
			return err
		}
	}
	return nil
}

// ResultCSV writes the answer to a query. Null is an empty cell.
func ResultCSV(w io.Writer, result *store.Result) error {
	out := csv.NewWriter(w)
	header, isNumber := make([]string, len(result.Columns)), make([]bool, len(result.Columns))
	for i, name := range result.Columns {
		header[i], isNumber[i] = asText(name), numberType.MatchString(result.Types[i])
	}
	if err := out.Write(header); err != nil {
		return err
	}
	err := eachRow(result, "", func(cells []string) error {
		for i := range cells {
			if !isNumber[i] {
				cells[i] = asText(cells[i])
			}
		}
		return out.Write(cells)
	})
	if out.Flush(); err != nil {
		return err
	}
	return out.Error()
}

// ResultTable writes the answer to a query for a terminal.
func ResultTable(w io.Writer, result *store.Result) error {
	var columns []column
	for i, name := range result.Columns {
		columns = append(columns, column{name, numberType.MatchString(result.Types[i])})
	}
	var rows []row
	if err := eachRow(result, "NULL", func(cells []string) error {
		rows = append(rows, row{Cells: cells})
		return nil
	}); err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	writeGrid(out, columns, rows, words.Count(len(rows), "row"), nil)
	return out.Flush()
}

// Grid writes any rows for a terminal. A name that starts with > heads figures.
func Grid(w io.Writer, names []string, cells [][]string, note string) error {
	var columns []column
	for _, name := range names {
		name, isFigure := strings.CutPrefix(name, ">")
		columns = append(columns, column{name, isFigure})
	}
	var rows []row
	for _, line := range cells {
		rows = append(rows, row{Cells: line})
	}
	out := bufio.NewWriter(w)
	writeGrid(out, columns, rows, note, nil)
	return out.Flush()
}
