package fleet

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// How many decimal places each integer quantity has when it is written in its usual unit.
const (
	secondPlaces  = 3 // Millis, in seconds
	sharePlaces   = 6 // a Share, in GPUs
	percentPlaces = 4 // a Share, as a percentage of one GPU
	tflopsPlaces  = 6 // the compute of a VGPUClaim, in TFLOPS
)

const decimalDigits = "0123456789"

// ParseFixed parses a plain non-negative decimal as a fixed-point integer with the given number of decimal
// places, dropping any digits beyond them. For example, "12.5" with 3 places is 12500.
func ParseFixed(text string, places int) (int64, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	digits := whole + fraction
	if digits == "" || strings.Trim(digits, decimalDigits) != "" {
		return 0, fmt.Errorf("%q is not a decimal number of zero or more", text)
	}
	padded := fraction + strings.Repeat("0", places)
	n, err := strconv.ParseInt("0"+whole+padded[:places], 10, 64)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%q is too large", text)
	}
	return n, err
}

// formatFixed is the reverse of ParseFixed.
func formatFixed(n int64, places int) string {
	return insertDecimalPoint(strconv.FormatInt(n, 10), places)
}

// insertDecimalPoint divides a string of digits by 10^places, and drops trailing zeros.
func insertDecimalPoint(digits string, places int) string {
	if len(digits) <= places {
		digits = strings.Repeat("0", places+1-len(digits)) + digits
	}
	point := len(digits) - places
	fraction := strings.TrimRight(digits[point:], "0")
	if fraction == "" {
		return digits[:point]
	}
	return digits[:point] + "." + fraction
}
