package literal

import (
	"errors"
	"fmt"
)

// AmbiguousError says that a value has two readings. The doubt applies to the whole file, so a reader stops at this
// error instead of skipping the row.
type AmbiguousError struct{ Message string }

func (e *AmbiguousError) Error() string { return e.Message }

// IsAmbiguous reports whether err is an AmbiguousError.
func IsAmbiguous(err error) bool {
	_, ambiguous := errors.AsType[*AmbiguousError](err)
	return ambiguous
}

func ambiguousf(format string, args ...any) error {
	return &AmbiguousError{Message: fmt.Sprintf(format, args...)}
}
