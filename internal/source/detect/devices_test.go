package detect_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/testkit/publicdata"
)

// eachCapture reads every file that a folder has references for.
func eachCapture[T any](t *testing.T, folder string, check func(name string, file *source.Result, want T, same func(what string, got, want any))) {
	for name, want := range publicdata.JSON[struct{ Files map[string]T }](t, folder, "expected.json").Files {
		file, _, err := readSamples(t, publicdata.Text(t, folder, name), source.Flags{})
		if err != nil || file.ProblemCount+file.RejectedReadings > 0 {
			t.Errorf("%s, as %s: %v %v %v", name, file.Kind, err, file.Problems, file.Warnings)
			continue
		}
		check(name, file, want, func(what string, got, want any) {
			if asJSON(got) != asJSON(want) {
				t.Errorf("%s: %s: %s, want %s", name, what, asJSON(got), asJSON(want))
			}
		})
	}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func inMiB(bytes *float64) *float64 {
	if bytes == nil {
		return nil
	}
	return new(*bytes / (1 << 20))
}

func TestNvidiaSMICaptures(t *testing.T) {
	eachCapture(t, "nvidia-smi", func(name string, file *source.Result, want map[string]any, same func(string, any, any)) {
		folder, _, _ := strings.Cut(name, "/")
		same("kind", file.Kind, "nvidia-smi-"+folder)
		switch folder {
		case "apps":
			var sum *float64
			for _, process := range file.Devices[0].Processes {
				if process.MemoryUsed != nil {
					sum = new(*cmp.Or(sum, new(0.0)) + *process.MemoryUsed)
				}
			}
			same("processes", []any{len(file.Devices), file.Report.Records, inMiB(sum)}, []any{1, want["processes"], want["mem_used_mib"]})
		case "list":
			profiles := []*string{}
			for _, instance := range file.Devices[0].Instances {
				profiles = append(profiles, instance.Profile)
			}
			same("list", []any{len(file.Devices), profiles}, []any{want["gpus"], want["mig_profiles"]})
		default:
			same("count", len(file.Devices), len(want["gpus"].([]any)))
			for i, gpu := range file.Devices {
				w := want["gpus"].([]any)[i].(map[string]any)
				same("readings", []any{gpu.UUID, gpu.Model, gpu.Utilization, inMiB(gpu.MemoryUsed), inMiB(gpu.MemoryTotal), gpu.Temperature, gpu.Power, gpu.MIG},
					[]any{w["uuid"], w["model"], w["util_pct"], w["mem_used_mib"], w["mem_total_mib"], w["temp_c"], w["power_w"], device.ParseEnabled(fmt.Sprint(w["mig_mode"]))})
				instances := []map[string]any{}
				for _, m := range gpu.Instances {
					instances = append(instances, map[string]any{
						"gpu_instance_id": m.ID, "compute_instance_id": m.ComputeID, "sm_count": m.SMs, "mem_used_mib": inMiB(m.MemoryUsed), "mem_total_mib": inMiB(m.MemoryTotal),
					})
				}
				same("instances", instances, cmp.Or[any](w["mig_devices"], []any{}))
			}
		}
	})
}

func TestROCmCaptures(t *testing.T) {
	eachCapture(t, "rocm-smi", func(_ string, file *source.Result, want map[string]map[string]any, same func(string, any, any)) {
		same("count", len(file.Devices), len(want))
		for _, gpu := range file.Devices {
			w := want[fmt.Sprint("card", *gpu.Index)]
			same("readings", []any{gpu.UUID, gpu.Model, gpu.Utilization, gpu.MemoryUsed, gpu.MemoryTotal, gpu.Temperature, gpu.Power},
				[]any{device.ParseText(w["unique_id"].(string)), w["model"], w["util_pct"], w["mem_used_bytes"], w["mem_total_bytes"], w["temp_edge_c"], w["power_w"]})
		}
	})
}

func TestScrapesListTheirGPUs(t *testing.T) {
	eachCapture(t, "dcgm", func(_ string, file *source.Result, want struct {
		Physical int `json:"physical_gpus"`
		Devices  []struct {
			UUID                        string
			Host, Model, Namespace, Pod *string
			Profile                     *string `json:"mig_profile"`
			Values                      map[string]*float64
		}
	}, same func(string, any, any)) {
		same("count", len(file.Devices), want.Physical)
		byUUID := map[string]device.GPU{}
		for _, gpu := range file.Devices {
			byUUID[*gpu.UUID] = gpu
		}
		for _, w := range want.Devices {
			gpu := byUUID[w.UUID]
			if w.Profile != nil {
				same("instance", []any{gpu.Instances[0].Profile, fmt.Sprintf("%.4f", *gpu.Instances[0].EngineActive)},
					[]any{w.Profile, fmt.Sprintf("%.4f", 100**w.Values["DCGM_FI_PROF_GR_ENGINE_ACTIVE"])})
				continue
			}
			holder := append(gpu.Holders, device.Holder{})[0]
			same("readings", []any{gpu.Node, gpu.Model, holder.Namespace, holder.Pod, gpu.Utilization, inMiB(gpu.MemoryUsed), gpu.Temperature, gpu.Power},
				[]any{w.Host, w.Model, w.Namespace, w.Pod, w.Values["DCGM_FI_DEV_GPU_UTIL"], w.Values["DCGM_FI_DEV_FB_USED"], w.Values["DCGM_FI_DEV_GPU_TEMP"], w.Values["DCGM_FI_DEV_POWER_USAGE"]})
		}
	})
}

func TestKernelLogs(t *testing.T) {
	eachCapture(t, "xid", func(_ string, file *source.Result, want struct {
		UUIDs  map[string]*string `json:"uuid_by_pci"`
		Events []map[string]any
	}, same func(string, any, any)) {
		events := []map[string]any{}
		for _, f := range file.Report.Faults {
			events = append(events, map[string]any{"line": f.Line, "kind": map[string]string{"xid": "Xid", "sxid": "SXid"}[f.Kind], "pci": f.PCI, "code": cmp.Or(f.Xid, f.SXid), "pid": f.PID})
			same("uuid", f.UUID, want.UUIDs[*f.PCI])
		}
		same("events", []any{file.Kind, events}, []any{"kernel-log", want.Events})
	})
}

// known spells a GPU's readings, and those of its instances.
func known(gpus ...device.GPU) string {
	var parts []string
	for _, gpu := range gpus {
		parts = append(parts, gpu.Identity())
		for _, r := range append([]device.Instance{{Readings: gpu.Readings}}, gpu.Instances...) {
			for name, value := range r.All {
				parts = append(parts, fmt.Sprint(name, "=", value))
			}
		}
	}
	return strings.Join(parts, " ")
}

// Scenario D2, and one reading as each tool prints it and as people save it.
var captures = map[string][]string{
	"nvidia-smi-csv": {
		"uuid, fan.speed [%], power.draw [W], some.new_counter [us]\nGPU-a, [N/A], 312.50 W, 17 us\n",
		"$ nvidia-smi --query-gpu=uuid,power.draw,fan.speed --format=csv\r\nUUID;Power.Draw [W];Fan.Speed\r\n\r\nGPU-a;312,5;[Not Supported]\r\n;;\r\n",
		"\"gpu_uuid\"\t\"power.draw [W]\"\t\"power.draw.average [W]\"\nGPU-a\t[Unknown Error]\t312.5\ngpu_uuid\tpower.draw [W]\tpower.draw.average [W]\n",
	},
	"nvidia-smi-xml": {"WARNING: infoROM is corrupted\n<?xml version=\"1.0\" ?>\n<nvidia_smi_log><gpu><uuid>GPU-a</uuid><fan_speed>N/A</fan_speed>" +
		"<module_power_readings><power_draw>900 W</power_draw></module_power_readings><gpu_power_readings><instant_power_draw>312.50 W</instant_power_draw>" +
		"</gpu_power_readings><processes><process_info><process_name>a && b</process_name></process_info></processes></gpu></nvidia_smi_log>"},
	"rocm-smi-json": {"WARNING: in low-power state\n" + `{"card10": {"Unique ID": "GPU-a", "Current Socket Graphics Package Power (W)": "312.5", "GPU use (%)": "N/A"}, "system": {}}`},
	"amd-smi-json": {
		`{"gpu_data": [{"gpu": 0, "power": {"socket_power": {"value": 312.5, "unit": "W"}}, "uuid": "GPU-a", "usage": {"gfx_activity": {"value": "N/A", "unit": "%"}}}]}`,
		`[{"gpu": 0, "usage": "N/A", "uuid": "GPU-a", "power": {"socket_power": 312.5}}]`,
	},
	"prometheus-text": {"DCGM_FI_DEV_POWER_USAGE{UUID=\"GPU-a\"} 312.5\nDCGM_FI_DEV_MEMORY_TEMP{UUID=\"GPU-a\"} 0\n"},
}

func TestOneGPUInEveryCapture(t *testing.T) {
	for kind, texts := range captures {
		for _, text := range texts {
			file, _, err := readSamples(t, text, source.Flags{})
			if got := known(file.Devices...); err != nil || file.Kind != kind || file.ProblemCount+file.RejectedReadings > 0 || got != "GPU-a power_watts=312.5" {
				t.Errorf("%q, as %s: %v %v\n%s", text, file.Kind, err, file.Problems, got)
			}
		}
	}
	file, _, err := readSamples(t, "3, 1,024 MiB\n", source.Flags{Columns: "index,memory.used"})
	if len(file.Problems) != 1 || len(file.Devices) > 0 {
		t.Error("a row with a value too many was read:", known(file.Devices...), err)
	}
}

// Scenario D3, as far as one scrape goes; and K3.
func TestSharedCardIsCountedOnce(t *testing.T) {
	var scrape strings.Builder
	for i := range 7 {
		fmt.Fprintf(&scrape, "DCGM_FI_DEV_POWER_USAGE{UUID=\"GPU-a\",GPU_I_ID=\"%d\"} 210\nDCGM_FI_DEV_POWER_USAGE{UUID=\"GPU-b\",namespace=\"n\",pod=\"p%d\"} 280\n", i, i%3)
	}
	file, _, _ := readSamples(t, scrape.String()+`DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-a",GPU_I_ID="3",pod="dcgm-exporter-x"} 0.99563`, source.Flags{})
	if got := known(file.Devices...); got != "GPU-a power_watts=210 engine_active_percent=99.563 GPU-b power_watts=280" ||
		len(file.Devices[0].Instances) != 7 || len(file.Devices[0].Instances[3].Holders) > 0 || len(file.Devices[1].Holders) != 3 {
		t.Error(got, asJSON(file.Devices))
	}
}

// Scenarios D6 and D4, as far as the log goes.
const lossAndRepeats = `[Mon Nov 30 09:00:00 2026] NVRM: GPU at PCI:0000:3b:00: GPU-0a
[Mon Nov 30 10:00:00 2026] NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=python, Ch 00000008
2026-11-30T11:20:00+01:00 gpu01 kernel: NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=python, Ch 00000008
4,812,5000000,-;NVRM: The NVIDIA GPU 0000:3B:00.0
               NVRM: (PCI ID: 10de:2330) installed in this system has
               NVRM: fallen off the bus and is not responding to commands.
[    6.000000] NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.
Nov 30 12:00:00 gpu01 kernel: NVRM: Xid (0000:4c:00): 999, something new
[    7.000000] NVRM: Xid (PCI:0000:4c`

func TestLogCopiedFromATerminalOrAPage(t *testing.T) {
	const line = "[Mon Nov 30 10:00:00 2026] NVRM: Xid (PCI:0000:3b:00): 31, pid=7\n"
	for _, text := range []string{strings.ReplaceAll(line, " ", "\u00a0"), strings.NewReplacer("[", "\x1b[32m[", "NVRM", "\x1b[0m\x1b[33mNVRM", ": Xid", "\x1b[0m: Xid").Replace(line)} {
		file, _, err := readSamples(t, text, source.Flags{})
		if faults := file.Report.Faults; len(faults) != 1 || *faults[0].Xid != 31 || faults[0].Time == nil {
			t.Errorf("%q: %v %s", text, err, asJSON(faults))
		}
	}
}

func TestFaultsAreDatedAndAdvised(t *testing.T) {
	file, _, err := readSamples(t, lossAndRepeats, source.Flags{})
	var got []string
	for _, f := range file.Report.Faults {
		got = append(got, asJSON([]any{f.Kind, f.Xid, f.PCI, f.UUID, f.Time, f.Uptime, f.Class, f.Action != ""}))
	}
	if want := `["xid",31,"0000:3b:00","GPU-0a","2026-11-30T10:00:00Z",null,"application",true] ` +
		`["xid",31,"0000:3b:00","GPU-0a","2026-11-30T10:20:00Z",null,"application",true] ["lost",null,"0000:3b:00","GPU-0a",null,5,"hardware",true] ` +
		`["xid",999,"0000:4c:00",null,null,null,"unknown",true]`; strings.Join(got, " ") != want || len(file.Problems) != 1 || file.Problems[0].Line != 9 {
		t.Error(got, err, file.Problems)
	}
}
