package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"

	"github.com/gputally/gputally/internal/text/literal"
)

// Scalar is a single value as text, whether it was written as a string, a number or a boolean. A null is "".
//
// It also takes the two wrappings that newer versions of Slurm add. The items of a list are joined with "+", as in
// "IDLE+DRAIN". An object such as {"set": true, "infinite": false, "number": 60} gives its number, if it has one.
type Scalar string

// maxBrackets limits nesting. Each level is decoded anew, so deep nesting would take quadratic time.
const maxBrackets = 8

// UnmarshalJSON implements json.Unmarshaler.
func (s *Scalar) UnmarshalJSON(data []byte) error {
	if data[0] != '"' && bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return errors.New("expected a single value, not nested lists or objects")
	}
	switch data[0] {
	case 'n':
		*s = ""
	case '"':
		return s.unmarshalString(data)
	case '[':
		return s.unmarshalList(data)
	case '{':
		return s.unmarshalOptionalNumber(data)
	default:
		*s = Scalar(data)
	}
	return nil
}

func (s *Scalar) unmarshalString(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	*s = Scalar(literal.Text([]byte(text)))
	return nil
}

func (s *Scalar) unmarshalList(data []byte) error {
	var items []Scalar
	if err := json.Unmarshal(data, &items); err != nil {
		return err
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	*s = Scalar(strings.Join(texts, "+"))
	return nil
}

func (s *Scalar) unmarshalOptionalNumber(data []byte) error {
	var optional struct{ Set, Infinite, Number Scalar }
	if err := json.Unmarshal(data, &optional); err != nil {
		return err
	}
	*s = optional.Number
	if optional.Set == "false" || optional.Infinite == "true" {
		*s = ""
	}
	return nil
}
