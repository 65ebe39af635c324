package recorder

import (
	"errors"
	"path"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// ModelsConfig is the "models" setting as the config file has it: a size for each model or pattern.
type ModelsConfig = strictyaml.Pairs[modelYAML]

// OversellConfig is the "oversell" setting as the config file has it: the percentages for each pool.
type OversellConfig = strictyaml.Pairs[oversellYAML]

type modelYAML struct {
	TFLOPS number   `yaml:"tflops"`
	VRAM   vramSize `yaml:"vram" suggestFor:"memory"`
}

type oversellYAML struct {
	TFLOPS     percentage `yaml:"tflops_percent" suggestFor:"tflops"`
	HostMemory percentage `yaml:"host_memory_percent"`
	HostDisk   percentage `yaml:"host_disk_percent"`
}

// NewHardware checks the two settings and combines them.
func NewHardware(models ModelsConfig, pools OversellConfig) (Hardware, error) {
	h := Hardware{pools: map[string]oversell{}}
	for _, model := range models {
		if _, err := path.Match(model.Key, ""); err != nil {
			return Hardware{}, model.Errorf("use a model's name, or a pattern such as *h100*")
		}
		size := gpuSize{tflops: float64(model.Value.TFLOPS), vram: float64(model.Value.VRAM)}
		h.models = append(h.models, modelSize{pattern: fleet.Fold(model.Key), size: size})
	}
	for _, pool := range pools {
		h.pools[fleet.Fold(pool.Key)] = oversell{
			tflops:     pool.Value.TFLOPS.ratioOr(defaultOversell.tflops),
			hostMemory: pool.Value.HostMemory.ratioOr(defaultOversell.hostMemory),
			hostDisk:   pool.Value.HostDisk.ratioOr(defaultOversell.hostDisk),
		}
	}
	return h, nil
}

// number is a number from 0 to a million.
type number float64

func (n *number) UnmarshalText(text []byte) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	inRange := value >= 0 && value <= 1e6 // false for NaN
	if err != nil || !inRange {
		return errors.New("use a number from 0 to 1,000,000")
	}
	*n = number(value)
	return nil
}

// percentage is a number that may be followed by "%".
type percentage struct {
	given bool
	value number
}

func (p *percentage) UnmarshalText(text []byte) error {
	p.given = true
	return p.value.UnmarshalText([]byte(strings.TrimSuffix(string(text), "%")))
}

// ratioOr returns 0.5 for 50%, or fallback if the key was left out.
func (p percentage) ratioOr(fallback float64) float64 {
	if !p.given {
		return fallback
	}
	return float64(p.value) / 100
}

// vramSize is in bytes. Less than a MiB is refused, since the unit has then been forgotten.
type vramSize uint64

func (s *vramSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size < humanize.MiByte {
		return errors.New("use a size such as 80GiB")
	}
	*s = vramSize(size)
	return nil
}
