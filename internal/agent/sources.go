package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/agent/health"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/nvml"
)

// censusReader reads all the GPUs that one source knows. An error may come with some GPUs.
type censusReader = func(context.Context) (device.PollResult, error)

func (a *Agent) newVendors() []*vendor {
	newSource := func(name string, read censusReader) *gpuSource {
		return &gpuSource{guard: newGuard(a, name, read)}
	}
	nvidia := &vendor{name: health.NVIDIA}
	if a.DCGMExporter != "" {
		nvidia.sources = append(nvidia.sources, newSource("dcgm-exporter", dcgmExporterReader(a.DCGMExporter)))
	}
	library := &nvml.Library{Root: a.Root}
	nvidia.sources = append(nvidia.sources, newSource("nvml", library.Read), newSource("nvidia-smi", readNvidiaSMI))

	amd := &vendor{name: "amd"}
	amd.sources = append(amd.sources, newSource("amd-smi", new(amdSMI).read), newSource("rocm-smi", readROCmSMI))
	return []*vendor{nvidia, amd}
}

// runTool returns what a program printed, even if it failed.
func runTool(ctx context.Context, program string, args ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, program, args...)
	if command.Err != nil {
		return nil, errors.New("it is not on the PATH")
	}
	command.WaitDelay = time.Second
	output, err := command.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		// nvidia-smi prints its errors to stdout.
		message := bytes.TrimSpace(slices.Concat(exit.Stderr, output))
		firstLine, _, _ := bytes.Cut(message, []byte("\n"))
		return output, fmt.Errorf("%w: %.200s", err, firstLine)
	}
	return output, err
}

// readTool runs a program and parses its output. A program that fails may still list some GPUs.
func readTool(ctx context.Context, parse parser, program string, args ...string) (device.PollResult, error) {
	output, runErr := runTool(ctx, program, args...)
	census, parseErr := parseCensus(program, bytes.NewReader(output), parse)
	return census, cmp.Or(runErr, parseErr)
}

var (
	lostGPUMessage = regexp.MustCompile(`Unable to determine the device handle|No devices were found`)
	listedGPU      = regexp.MustCompile(`(?m)^GPU \d+: .*\(UUID: (GPU-[\w-]+)\)`)
)

// readNvidiaSMI reads nvidia-smi. When one GPU is lost, nvidia-smi may refuse a query about all of them, so the
// others are then asked for by UUID.
func readNvidiaSMI(ctx context.Context) (device.PollResult, error) {
	census, err := readTool(ctx, parseNvidiaXML, "nvidia-smi", "-q", "-x")
	if err == nil || census.Complete || !lostGPUMessage.MatchString(err.Error()) {
		return census, err
	}
	list, _ := runTool(ctx, "nvidia-smi", "-L") // This fails too, but lists the GPUs that answer.
	var uuids []string
	for _, match := range listedGPU.FindAllSubmatch(list, -1) {
		uuids = append(uuids, string(match[1]))
	}
	if len(uuids) == 0 {
		allLost := lostGPUMessage.Match(list) || bytes.HasPrefix(list, []byte("No devices"))
		return device.PollResult{Complete: allLost}, err
	}
	census, _ = readTool(ctx, parseNvidiaXML, "nvidia-smi", "-q", "-x", "-i", strings.Join(uuids, ","))
	return census, err
}

func readROCmSMI(ctx context.Context) (device.PollResult, error) {
	return readTool(ctx, parseAMDJSON, "rocm-smi", "--showallinfo", "--showmeminfo", "vram", "--json")
}

// amdSMI joins three outputs of amd-smi, because its metrics name a GPU only by index. The ids and the models are
// asked for again only when the number of GPUs changes.
type amdSMI struct {
	ids, models device.PollResult
}

func (s *amdSMI) read(ctx context.Context) (device.PollResult, error) {
	census, err := readTool(ctx, parseAMDJSON, "amd-smi", "metric", "--json")
	gpus := census.GPUs
	if len(gpus) == 0 {
		return census, err
	}
	if len(s.ids.GPUs) != len(gpus) {
		// If these fail, the lengths below show it.
		s.ids, _ = readTool(ctx, parseAMDJSON, "amd-smi", "list", "--json")
		s.models, _ = readTool(ctx, parseAMDJSON, "amd-smi", "static", "--asic", "--json")
	}
	if len(s.ids.GPUs) != len(gpus) {
		return device.PollResult{}, errors.New("amd-smi list does not name the GPUs of amd-smi metric")
	}
	for i := range gpus {
		gpus[i].UUID = s.ids.GPUs[i].UUID
		gpus[i].PCI = s.ids.GPUs[i].PCI
		if len(s.models.GPUs) == len(gpus) {
			gpus[i].Model = s.models.GPUs[i].Model
		}
	}
	return census, err
}

func dcgmExporterReader(address string) censusReader {
	return func(ctx context.Context) (device.PollResult, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
		if err != nil {
			return device.PollResult{}, err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return device.PollResult{}, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return device.PollResult{}, errors.New("it answered " + response.Status)
		}
		return parseCensus("dcgm-exporter", response.Body, parseDCGMPage)
	}
}
