package document

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/gputally/gputally/internal/text/literal"
)

// Scalar is a value as text, whether it was written as a string, a number or a
// boolean; null is "". It also takes the two wrappings that newer Slurm
// versions add: a list, whose items it joins with "+", and
// {"set": true, "infinite": false, "number": N}.
type Scalar string

const maxBrackets = 8

// UnmarshalJSON implements json.Unmarshaler.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	// Each level is decoded anew, so deep nesting would take quadratic time.
	if data[0] != '"' && bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return errors.New("expected a single value, not nested lists or objects")
	}
	switch data[0] {
	case 'n':
		*s = ""
	case '"':
		var text string
		err := json.Unmarshal(data, &text)
		*s = Scalar(literal.Text([]byte(text)))
		return err
	case '[':
		var items []Scalar
		err := json.Unmarshal(data, &items)
		*s = ""
		for i, item := range items {
			if i > 0 {
				*s += "+"
			}
			*s += item
		}
		return err
	case '{':
		var optional struct{ Set, Infinite, Number Scalar }
		err := json.Unmarshal(data, &optional)
		if *s = optional.Number; optional.Set == "false" || optional.Infinite == "true" {
			*s = ""
		}
		return err
	default:
		*s = Scalar(data)
	}
	return nil
}
