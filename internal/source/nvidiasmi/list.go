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
	troubleLine  = regexp.MustCompile(`^\s*(GPU \d|MIG |Unable to)`)
)

// IsList reports whether a file that starts with top is of -L.
func IsList(top []byte) bool { return gpuLine.Match(top) }

// ReadList reads GPUs and their MIG instances, which come with no readings.
func ReadList(text *stream.Text, samples *source.Samples) error {
	return stream.Lines(text, samples.Result, func(number int, raw []byte) error {
		line := string(literal.UTF8(raw))
		if parts := gpuLine.FindStringSubmatch(line); parts != nil {
			gpu := device.NewGPU()
			gpu.Index, gpu.Model, gpu.UUID = device.Count(parts[1]), device.Text(parts[2]), device.Text(parts[3])
			return samples.AddGPU(number, gpu, 0, nil)
		}
		if parts, n := instanceLine.FindStringSubmatch(line), len(samples.Devices); parts != nil && n > 0 && n < source.MaxListed {
			gpu := &samples.Devices[n-1]
			gpu.MIG, gpu.Instances = new(true), append(gpu.Instances, device.Instance{Profile: &parts[1], UUID: &parts[2], Holders: []device.Holder{}})
		} else if troubleLine.MatchString(line) {
			samples.Problem(number, "this is no whole GPU or MIG instance: "+line[:min(len(line), 200)])
		}
		return nil
	})
}
