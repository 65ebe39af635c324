package export

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/text/words"
)

// maxShownGPUs keeps a long log on the screen. JSON lists more.
const maxShownGPUs = 64

func reading(value *float64, divisor float64, format string) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf(format, *value/divisor)
}

func deviceRow(name, model string, r *device.Readings, users []string) []string {
	const gib = 1 << 30
	return []string{
		name, model, reading(cmp.Or(r.Utilization, r.EngineActive), 1, "%.0f%%"), reading(r.MemoryUsed, gib, "%.1f"), reading(r.MemoryTotal, gib, "%.1f"),
		reading(r.Temperature, 1, "%.0f"), reading(r.Power, 1, "%.0f"), words.List(users, 2),
	}
}

func usersOf(holders []device.Holder, processes []device.Process) (users []string) {
	for _, h := range holders {
		users = append(users, h.String())
	}
	for _, p := range processes {
		name := orElse(p.Name, "-")
		users = append(users, name[strings.LastIndexAny(name, `/\`)+1:])
	}
	return slices.Compact(users)
}

// Devices writes GPUs and their MIG instances for a terminal, after a blank line.
// What is not known is a dash.
func Devices(w io.Writer, gpus []device.GPU) error {
	if len(gpus) == 0 {
		return nil
	}
	var rows [][]string
	for _, gpu := range gpus[:min(len(gpus), maxShownGPUs)] {
		rows = append(rows, deviceRow(cmp.Or(gpu.Identity(), "-"), orElse(gpu.Model, "-"), &gpu.Readings, usersOf(gpu.Holders, gpu.Processes)))
		for i, instance := range gpu.Instances {
			rows = append(rows, deviceRow("  MIG "+strconv.Itoa(*cmp.Or(instance.ID, &i)), orElse(instance.Profile, "-"), &instance.Readings, usersOf(instance.Holders, nil)))
		}
	}
	note := ""
	if more := len(gpus) - maxShownGPUs; more > 0 {
		note = "and " + words.Count(more, "more record")
	}
	fmt.Fprintln(w)
	return Grid(w, []string{"GPU", "model", ">busy", ">used GiB", ">of", ">°C", ">W", "used by"}, rows, note)
}

// Faults writes each code of each device once, with what to do about it.
func Faults(w io.Writer, faults []device.Fault) error {
	var firsts []device.Fault
	var names []string
	counts := map[string]int{}
	for _, f := range faults {
		name := new(f.Facts("")).Name() + " at " + orElse(f.PCI, "-")
		if counts[name] == 0 {
			firsts, names = append(firsts, f), append(names, name)
		}
		counts[name]++
	}
	var out strings.Builder
	for i, f := range firsts {
		fmt.Fprintf(&out, "\n%s: %s, from line %d\n  %s (%s).\n  %s\n", strings.TrimSpace(names[i]+" "+orElse(f.UUID, "")),
			words.Count(counts[names[i]], "message"), f.Line, f.Meaning, f.Class, f.Action)
	}
	_, err := io.WriteString(w, out.String())
	return err
}
