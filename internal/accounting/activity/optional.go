package activity

import "math"

// The public JSON has null for what is not known. These convert to and from the pointers that stand for that.

func textOrNil(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func finiteOrNil(value float64) *float64 {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return &value
}

func valueOrZero[T any](pointer *T) T {
	if pointer == nil {
		var zero T
		return zero
	}
	return *pointer
}
