package recorder

import (
	"cmp"
	"path"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Size is what one GPU has; 0 is not known.
type Size struct{ TFLOPS, VRAM float64 }

// Oversell makes virtual capacity: a multiple of the TFLOPS, and the parts of the
// host's memory and disk that extend the VRAM.
type Oversell struct{ TFLOPS, HostMemory, HostDisk float64 }

var defaultOversell = Oversell{5, 0.5, 0.7}

// Hardware is what a config says of models and pools. The zero value has the defaults.
type Hardware struct {
	models []modelSize
	pools  map[string]Oversell // "*" is any other
}

type modelSize struct {
	pattern string
	Size
}

// sizer returns a function that sizes a model: by the config, then the node, then its name.
func (h Hardware) sizer() func(model string, node *fleet.Node) Size {
	type sizes struct{ given, named Size }
	cache := map[string]sizes{}
	return func(model string, node *fleet.Node) Size {
		s, cached := cache[model]
		if name := fleet.Fold(model); !cached {
			for _, m := range h.models {
				if fits, _ := path.Match(m.pattern, name); fits {
					s.given = Size{cmp.Or(s.given.TFLOPS, m.TFLOPS), cmp.Or(s.given.VRAM, m.VRAM)}
				}
			}
			if _, slice := fleet.SplitMIG(name); slice == "" {
				known := device.ModelNamed(name)
				s.named = Size{known.TFLOPS, known.NamedGiB * (1 << 30)}
			}
			cache[model] = s
		}
		return Size{cmp.Or(s.given.TFLOPS, s.named.TFLOPS), cmp.Or(s.given.VRAM, float64(node.VRAM), s.named.VRAM)}
	}
}

func (h Hardware) oversellOf(pool string) Oversell {
	for _, name := range [...]string{fleet.Fold(pool), "*"} {
		if oversell, given := h.pools[name]; given {
			return oversell
		}
	}
	return defaultOversell
}

// ParseHardware reads the "models" and "oversell" of a config.
func ParseHardware(models, pools strictyaml.Value) Hardware {
	number := func(value strictyaml.Value, suffix string, otherwise float64) float64 {
		n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(value.Text(), suffix)), 64)
		if !value.Present() {
			return otherwise
		} else if err != nil || n != min(max(n, 0), 1e6) {
			value.Fail("use a number from 0 to 1,000,000")
		}
		return n
	}
	h := Hardware{pools: map[string]Oversell{}}
	for _, model := range models.Pairs() {
		fields := model.Fields([]string{"tflops", "vram"}, map[string]string{"memory": "vram"})
		size := Size{TFLOPS: number(fields["tflops"], "", 0)}
		if vram := fields["vram"]; vram.Present() {
			bytes, err := humanize.ParseBytes(vram.Text())
			if size.VRAM = float64(bytes); err != nil || bytes < 1<<20 {
				vram.Fail("use a size such as 80GiB")
			}
		}
		if _, err := path.Match(model.Key, ""); err != nil {
			model.Fail("use a model's name, or a pattern such as *h100*")
		}
		h.models = append(h.models, modelSize{fleet.Fold(model.Key), size})
	}
	for _, pool := range pools.Pairs() {
		fields := pool.Fields([]string{"tflops_percent", "host_memory_percent", "host_disk_percent"}, map[string]string{"tflops": "tflops_percent"})
		h.pools[fleet.Fold(pool.Key)] = Oversell{
			number(fields["tflops_percent"], "%", 100*defaultOversell.TFLOPS) / 100,
			number(fields["host_memory_percent"], "%", 100*defaultOversell.HostMemory) / 100,
			number(fields["host_disk_percent"], "%", 100*defaultOversell.HostDisk) / 100,
		}
	}
	return h
}
