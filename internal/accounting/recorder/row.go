package recorder

import (
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// figure is a number that may be unknown. The zero figure is unknown.
type figure struct {
	value float64
	known bool
}

func knownFigure(value float64) figure { return figure{value: value, known: true} }

// add adds a part of another figure to f, if that one is known.
func (f *figure) add(other figure, part float64) {
	if other.known {
		f.value += other.value * part
		f.known = true
	}
}

// addFigure adds a field to a row. An unknown figure is left out, unless a value was written for it
// before, which then has to be overwritten with zero.
func addFigure(row *sample.Row, name string, now, before figure) {
	if now.known || before.known {
		addFloat(row, name, now.value)
	}
}

func addFloat(row *sample.Row, name string, value float64) {
	row.Fields = append(row.Fields, sample.Field{Key: name, Value: sample.FloatValue(value)})
}

func addCount(row *sample.Row, name string, count int64) {
	row.Fields = append(row.Fields, sample.Field{Key: name, Value: sample.IntValue(count)})
}

// addTag adds a tag to a row, unless its value is empty.
func addTag(row *sample.Row, name, value string) {
	if value != "" {
		row.Tags = append(row.Tags, sample.Tag{Key: name, Value: value})
	}
}

// wholeGPUs rounds a share up, so that a slice counts as one GPU.
func wholeGPUs(share fleet.Share) int64 { return int64((share + fleet.OneGPU - 1) / fleet.OneGPU) }

func fractionalGPUs(share fleet.Share) float64 { return float64(share) / float64(fleet.OneGPU) }

// claimedTFLOPS converts from the unit of a fleet.VGPUClaim, which is a millionth of a TFLOPS.
func claimedTFLOPS(millionths int64) float64 { return float64(millionths) / 1e6 }
