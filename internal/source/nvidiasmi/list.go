package nvidiasmi

import (
	"regexp"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

var (
	gpuLine      = regexp.MustCompile(`(?m)^\s*GPU (\d+): (.*) \(UUID: ([^)]+)\)\s*$`)
	instanceLine = regexp.MustCompile(`^\s*MIG (\S+)\s+Device\s+\d+: \(UUID: ([^)]+)\)\s*$`)
	// brokenLine matches the start of either, or nvidia-smi's error about a lost GPU.
	brokenLine = regexp.MustCompile(`^\s*(GPU \d|MIG |Unable to)`)
)

// IsList reports whether a file that starts with top is the output of `nvidia-smi -L`.
func IsList(top []byte) bool { return gpuLine.Match(top) }

// ReadList reads GPUs and their MIG instances. The list has no readings.
func ReadList(text *stream.Text, samples *source.Samples) error {
	return stream.Lines(text, samples.Result, func(number int, raw []byte) error {
		line := string(literal.UTF8(raw))
		if match := gpuLine.FindStringSubmatch(line); match != nil {
			gpu := device.NewGPU()
			gpu.Index = device.ParseCount(match[1])
			gpu.Model = device.ParseText(match[2])
			gpu.UUID = device.ParseText(match[3])
			return samples.AddGPU(number, gpu, 0, nil)
		}

		// An instance belongs to the GPU above it, which is the last one listed unless the list is full.
		listed := len(samples.Devices)
		hasParent := listed > 0 && listed < source.MaxListed
		if match := instanceLine.FindStringSubmatch(line); match != nil && hasParent {
			instance := device.Instance{Profile: &match[1], UUID: &match[2], Holders: []device.Holder{}}
			parent := &samples.Devices[listed-1]
			parent.MIG = new(true)
			parent.Instances = append(parent.Instances, instance)
			return nil
		}
		if brokenLine.MatchString(line) {
			const maxQuoted = 200
			samples.Problem(number, "this is no whole GPU or MIG instance: "+line[:min(len(line), maxQuoted)])
		}
		return nil
	})
}
