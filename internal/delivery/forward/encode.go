package forward

import (
	"slices"
	"time"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/model/sample"
)

// encodeRows returns the lines of the rows that a format can hold, and a refusal if there were others.
// Rows with no fields are skipped.
func encodeRows(format string, precision time.Duration, rows []sample.Row) ([]byte, error) {
	encoder, err := encode.New(format)
	if err != nil {
		return nil, err
	}
	encoder.SetPrecision(precision)
	for i := range rows {
		if len(rows[i].Fields) > 0 {
			rows[i].Encode(encoder)
		}
	}
	if encoder.Err() == nil {
		return encoder.Bytes(), nil
	}

	// The encoder keeps only its first error, so the bad rows are counted by encoding each one alone.
	lines := slices.Clone(encoder.Bytes())
	refused := refusal{cause: encoder.Err()}
	for i := range rows {
		encoder.Reset()
		rows[i].Encode(encoder)
		if encoder.Err() != nil && len(rows[i].Fields) > 0 {
			refused.rows++
		}
	}
	return lines, refused
}

// dropTextFields removes a row's text fields, for a target that stores only numbers.
func dropTextFields(row *sample.Row) {
	row.Fields = slices.DeleteFunc(row.Fields, func(field sample.Field) bool { return field.Kind == sample.Text })
}
