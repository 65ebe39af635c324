package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/agent/health"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/nvml"
)

type takeCensus = func(context.Context) (device.Census, error)

func (a *Agent) gpuSources() []*vendor {
	library := &nvml.Library{Root: a.Root}
	nvidia := []*watched[device.Census]{watch(a, "nvml", library.Read), watch(a, "nvidia-smi", nvidiaSMI)}
	if a.DCGMExporter != "" {
		nvidia = slices.Insert(nvidia, 0, watch(a, "dcgm-exporter", scrape(a.DCGMExporter)))
	}
	amd := []*watched[device.Census]{watch(a, "amd-smi", amdSMI()), watch(a, "rocm-smi", func(ctx context.Context) (device.Census, error) {
		return command(ctx, "rocm-smi", "--showallinfo", "--showmeminfo", "vram", "--json")
	})}
	return []*vendor{{name: health.NVIDIA, sources: nvidia, retryAt: make([]time.Time, len(nvidia))}, {name: "amd", sources: amd, retryAt: make([]time.Time, len(amd))}}
}

const maxOutput = 16 << 20

func parse(name string, in io.Reader) (device.Census, error) {
	result, err := detect.Read(name, in, maxOutput, source.Options{Zone: time.Local})
	switch {
	case err != nil:
	case len(result.Problems) > 0:
		err = result.Problems[0]
	case len(result.Devices) == 0:
		err = device.ErrNoGPUs
	}
	return device.Census{GPUs: result.Devices, Impossible: result.RejectedReadings, Complete: err == nil}, err
}

// output has what a tool printed even if it failed.
func output(ctx context.Context, program string, args ...string) ([]byte, error) {
	tool := exec.CommandContext(ctx, program, args...)
	if tool.WaitDelay = time.Second; tool.Err != nil {
		return nil, errors.New("it is not on the PATH")
	}
	printed, err := tool.Output()
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		said, _, _ := bytes.Cut(bytes.TrimSpace(append(exit.Stderr, printed...)), []byte("\n"))
		err = fmt.Errorf("%w: %.200s", err, said)
	}
	return printed, err
}

// command reads what a tool prints. One that fails may still list some GPUs.
func command(ctx context.Context, program string, args ...string) (device.Census, error) {
	printed, failed := output(ctx, program, args...)
	census, err := parse(program, bytes.NewReader(printed))
	return census, cmp.Or(failed, err)
}

var (
	lostMessage = regexp.MustCompile(`Unable to determine the device handle|No devices were found`)
	listedGPU   = regexp.MustCompile(`(?m)^GPU \d+: .*\(UUID: (GPU-[\w-]+)\)`)
)

// nvidiaSMI asks for the other GPUs by name when one is lost, since it may then
// refuse to say anything of them all.
func nvidiaSMI(ctx context.Context) (device.Census, error) {
	census, err := command(ctx, "nvidia-smi", "-q", "-x")
	if err == nil || census.Complete || !lostMessage.MatchString(err.Error()) {
		return census, err
	}
	list, _ := output(ctx, "nvidia-smi", "-L") // it fails as well, and lists the rest
	var uuids []string
	for _, match := range listedGPU.FindAllSubmatch(list, -1) {
		uuids = append(uuids, string(match[1]))
	}
	if len(uuids) == 0 {
		return device.Census{Complete: lostMessage.Match(list) || bytes.HasPrefix(list, []byte("No devices"))}, err
	}
	census, _ = command(ctx, "nvidia-smi", "-q", "-x", "-i", strings.Join(uuids, ","))
	return census, err
}

// amdSMI joins three outputs, since the metrics name a GPU by its index alone.
func amdSMI() takeCensus {
	var ids, models device.Census
	return func(ctx context.Context) (device.Census, error) {
		census, err := command(ctx, "amd-smi", "metric", "--json")
		gpus := census.GPUs
		if len(gpus) > 0 && len(gpus) != len(ids.GPUs) {
			ids, _ = command(ctx, "amd-smi", "list", "--json") // without them, the next read asks again
			models, _ = command(ctx, "amd-smi", "static", "--asic", "--json")
		}
		if len(gpus) > 0 && len(gpus) != len(ids.GPUs) {
			return device.Census{}, errors.New("amd-smi list does not name the GPUs of amd-smi metric")
		}
		for i := range gpus {
			if gpus[i].UUID, gpus[i].PCI = ids.GPUs[i].UUID, ids.GPUs[i].PCI; len(models.GPUs) == len(gpus) {
				gpus[i].Model = models.GPUs[i].Model
			}
		}
		return census, err
	}
}

func scrape(address string) takeCensus {
	return func(ctx context.Context) (device.Census, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
		if err != nil {
			return device.Census{}, err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return device.Census{}, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return device.Census{}, errors.New("it answered " + response.Status)
		}
		return parse("dcgm-exporter", response.Body)
	}
}
