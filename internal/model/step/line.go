// Package step holds the records of training runs, and their form as JSON Lines.
package step

import "math"

// Kind is what a Line says.
type Kind uint8

// The kinds.
const (
	Done Kind = iota // a rank has finished a step
	Beat             // it is alive, in some phase of a step
	Exit             // it has ended
)

var kindNames = [...]string{"step", "beat", "exit"}

func (k Kind) String() string { return kindNames[k] }

// MaxRanks bounds what one run may take.
const MaxRanks = 1 << 20

// Line is one rank's step, heartbeat or end.
type Line struct {
	Kind Kind
	Identity
	Rank int
	Step int64
	// Time is when it was so, by the rank's own clock, in Unix milliseconds; 0 is not known.
	Time int64
	Values
	Custom []Named

	// Phase is the one that a beat is in.
	Phase string
	// Waiting names the collective that it last entered.
	Waiting string
	// Channels counts what it has entered in each process group, as GROUP=COUNT, and between each
	// pair of ranks, as SENDER>RECEIVER=COUNT. Spaces separate them.
	Channels string
	Error    string
	// Stack is the training thread's, innermost last, with a frame on each line.
	Stack string
}

// Identity is what stays the same for a rank.
type Identity struct {
	Run          string
	Attempt      int64
	World, Stage int
	Host, GPU    string
	Model        string
	Cluster, Job string
}

// Named is a value that a run reports under a name of its own.
type Named struct {
	Name  string
	Value float64
}

// MaxCustom is how many of those a line may have.
const MaxCustom = 32

// Values are the numbers of a line, each of which may be missing.
type Values struct {
	given  uint64
	values [FieldCount]float64
}

// Set ignores what is not a finite number.
func (v *Values) Set(f Field, value float64) {
	if !math.IsNaN(value) && !math.IsInf(value, 0) {
		v.given, v.values[f] = v.given|1<<f, value
	}
}

// Add is Set for a sum.
func (v *Values) Add(f Field, value float64) { v.Set(f, v.values[f]+value) }

// Has reports whether f was set.
func (v *Values) Has(f Field) bool { return v.given>>f&1 == 1 }

// Get returns 0 for what is missing.
func (v *Values) Get(f Field) float64 { return v.values[f] }

// All yields those that were set.
func (v *Values) All(yield func(Field, float64) bool) {
	for f := range FieldCount {
		if v.Has(f) && !yield(f, v.values[f]) {
			return
		}
	}
}

// CopyTo reuses the memory of into.
func (l *Line) CopyTo(into *Line) {
	spare := into.Custom[:0]
	*into = *l
	spare = append(spare, l.Custom...)
	into.Custom = spare
}
