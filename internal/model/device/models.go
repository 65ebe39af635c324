package device

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Model is what a kind of GPU has; 0 is not known.
type Model struct {
	// TFLOPS is the maker's figure for dense 16-bit work on tensor cores.
	TFLOPS float64
	// LeastGiB is the memory of its smallest variant, and NamedGiB what its name says.
	LeastGiB, NamedGiB float64
	// MIG is set if it can be cut into seven.
	MIG bool
}

// The first that fits counts.
var models = []struct {
	name             *regexp.Regexp
	tflops, leastGiB float64
	mig              bool
}{
	{word("h100.*pcie"), 756, 80, true}, {word("h100.*nvl"), 835, 94, true}, {word("h200.*nvl"), 835, 141, true}, {word("h100"), 989, 80, true}, {word("h200"), 989, 141, true},
	{word("gh200"), 989, 96, true}, {word("b200"), 2250, 180, true}, {word("gb200"), 2500, 186, true}, {word("b300"), 2250, 269, true}, {word("gb300"), 2500, 278, true},
	{word("a100"), 312, 40, true}, {word("v100.*pcie"), 112, 16, false}, {word("v100"), 125, 16, false},
	{word("l40s"), 362, 48, false}, {word("l40"), 181, 48, false}, {word("l4"), 121, 24, false}, {word("a40"), 150, 48, false},
	{word("a30"), 165, 24, false}, {word("a10"), 125, 24, false}, {word("t4"), 65, 16, false}, {word("mi300x"), 1307, 192, false},
	{word("mi325x"), 1307, 256, false},
}

func word(name string) *regexp.Regexp {
	return regexp.MustCompile(`(^|[^a-z0-9])` + name + `($|[^a-z0-9])`)
}

var memoryInName = regexp.MustCompile(`(?:^|[^.0-9])(\d{2,3})gb`)

// The driver calls a GH200 by the memory of its CPU, as in "GH200 480GB".
var namesHostMemory = regexp.MustCompile(`gh200.(120|240|480)gb`)

// ModelNamed goes by any of the ways in which drivers and schedulers spell one.
func ModelNamed(name string) (m Model) {
	name = strings.ToLower(name)
	for _, known := range models {
		if m.TFLOPS == 0 && known.name.MatchString(name) {
			m = Model{TFLOPS: known.tflops, LeastGiB: known.leastGiB, MIG: known.mig}
		}
	}
	if match := memoryInName.FindStringSubmatch(name); match != nil && !namesHostMemory.MatchString(name) {
		m.NamedGiB, _ = strconv.ParseFloat(match[1], 64) // they are digits
	}
	return m
}

// Slice is a MIG profile.
type Slice struct {
	Name     string
	Sevenths int64
	GiB      float64
}

// Slices returns those of a card with some memory that are under half of it, smallest first.
func Slices(gib float64) (slices []Slice) {
	for i, eighths := range []float64{1, 2, 4} {
		slices = append(slices, Slice{fmt.Sprintf("%dg.%.0fgb", i+1, math.Round(gib*eighths/8)), int64(i + 1), gib * eighths / 8})
	}
	return slices
}
