package promtext

import (
	"errors"
	"math"
)

// histogram gathers the samples of one set of labels at one time, to check that they agree.
type histogram struct {
	// firstLine is 0 until there is a sample.
	firstLine int
	isGauge   bool

	buckets              int
	lastBound, lastCount float64 // of the latest bucket
	hasNegativeBound     bool

	count, sum       float64
	hasCount, hasSum bool
}

func (h *histogram) add(p *point, suffix string, line int) error {
	if h.firstLine == 0 {
		h.firstLine = line
	}
	switch suffix {
	case "_count", "_gcount":
		h.count = p.value
		h.hasCount = true
	case "_sum", "_gsum":
		h.sum = p.value
		h.hasSum = true
		h.isGauge = suffix == "_gsum"
	case "_bucket":
		return h.addBucket(p)
	}
	return nil
}

func (h *histogram) addBucket(p *point) error {
	text, _ := p.label("le")
	bound, err := parseNumber(text)
	if err != nil || math.IsNaN(bound) || (math.IsInf(bound, 1) && text != "+Inf") {
		return errors.New("a bucket needs an le label that is a number or +Inf")
	}
	if h.buckets > 0 && (bound <= h.lastBound || p.value < h.lastCount) {
		return errors.New("the bounds of buckets must rise, and their counts must not fall")
	}
	h.buckets++
	h.lastBound = bound
	h.lastCount = p.value
	if bound < 0 {
		h.hasNegativeBound = true
	}
	return nil
}

// check applies the rules that need all of the histogram's samples.
func (h *histogram) check() error {
	switch {
	case h.firstLine == 0:
		return nil
	case h.buckets == 0 || !math.IsInf(h.lastBound, 1):
		return errors.New("the histogram has no +Inf bucket")
	case h.hasCount != h.hasSum:
		return errors.New("a histogram has both a count and a sum, or neither")
	case h.hasCount && h.count != h.lastCount:
		return errors.New("the count of the histogram is not that of its +Inf bucket")
	case h.hasSum && !h.isGauge && h.hasNegativeBound:
		return errors.New("a histogram with negative buckets has no sum")
	case h.sum < 0 && !h.hasNegativeBound:
		return errors.New("the sum is negative, and no bucket is")
	}
	return nil
}
