package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/text/words"
)

const (
	// maxShownGPUs keeps a long log on the screen. JSON lists more.
	maxShownGPUs  = 64
	maxShownUsers = 2
)

// Devices writes GPUs and their MIG instances for a terminal, after a blank line. What is not known
// is a dash.
func Devices(w io.Writer, gpus []device.GPU) error {
	if len(gpus) == 0 {
		return nil
	}
	t := newTable("GPU", "model", ">busy", ">used GiB", ">of", ">°C", ">W", "used by")
	for _, gpu := range gpus[:min(len(gpus), maxShownGPUs)] {
		users := usersOf(gpu.Holders, gpu.Processes)
		addDeviceRow(t, cmp.Or(gpu.Identity(), "-"), orDash(gpu.Model), &gpu.Readings, users)
		for i, instance := range gpu.Instances {
			id := i
			if instance.ID != nil {
				id = *instance.ID
			}
			users := usersOf(instance.Holders, nil)
			addDeviceRow(t, "  MIG "+strconv.Itoa(id), orDash(instance.Profile), &instance.Readings, users)
		}
	}
	if hidden := len(gpus) - maxShownGPUs; hidden > 0 {
		t.Note = "and " + words.Count(hidden, "more record")
	}

	out := bufio.NewWriter(w)
	fmt.Fprintln(out)
	t.print(out)
	return out.Flush()
}

func addDeviceRow(t *table, name, model string, readings *device.Readings, users []string) {
	t.addRow(
		name,
		model,
		formatReading("%.0f%%", cmp.Or(readings.Utilization, readings.EngineActive)),
		formatGiB("%.1f", readings.MemoryUsed),
		formatGiB("%.1f", readings.MemoryTotal),
		formatReading("%.0f", readings.Temperature),
		formatReading("%.0f", readings.Power),
		words.List(users, maxShownUsers),
	)
}

// usersOf names the holders of a device, and then the programs that run on it.
func usersOf(holders []device.Holder, processes []device.Process) []string {
	var users []string
	for _, holder := range holders {
		users = append(users, holder.String())
	}
	for _, process := range processes {
		path := orDash(process.Name) // It may be from Linux or from Windows.
		users = append(users, path[strings.LastIndexAny(path, `/\`)+1:])
	}
	return slices.Compact(users)
}

// Faults writes the faults of a kernel log for a terminal. Each code of each device appears once,
// with how often it was logged and what to do about it.
func Faults(w io.Writer, faults []device.Fault) error {
	var distinct []device.Fault
	counts := map[string]int{}
	for _, fault := range faults {
		name := faultName(&fault)
		if counts[name] == 0 {
			distinct = append(distinct, fault)
		}
		counts[name]++
	}

	out := bufio.NewWriter(w)
	for _, fault := range distinct {
		name := faultName(&fault)
		heading := strings.TrimSpace(name + " " + orEmpty(fault.UUID))
		fmt.Fprintf(out, "\n%s: %s, from line %d\n", heading, words.Count(counts[name], "message"), fault.Line)
		fmt.Fprintf(out, "  %s (%s).\n", fault.Meaning, fault.Class)
		fmt.Fprintf(out, "  %s\n", fault.Action)
	}
	return out.Flush()
}

func faultName(fault *device.Fault) string {
	facts := fault.Facts("")
	return facts.Name() + " at " + orDash(fault.PCI)
}
