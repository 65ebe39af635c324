package device_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
)

func TestQuantityConvertsToTheUnitsOfReadings(t *testing.T) {
	for _, c := range []struct {
		text, defaultUnit string
		want              float64
	}{
		{"312.50 W", "", 312.5},
		{"1500 mW", "", 1.5},
		{"2 MiB", "", 2 * 1024 * 1024},
		{"2 MB", "", 2 * 1024 * 1024},
		{"3", "KiB", 3 * 1024},
		{"3 B", "KiB", 3},
		{"0.99563", "ratio", 99.563},
		{"(41\u00a0C)", "", 41},
		{"Yes", "", 1},
	} {
		got, err := device.ParseQuantity(c.text, c.defaultUnit)
		if err != nil || got != c.want {
			t.Errorf("%q in %q: got %v, %v; want %v", c.text, c.defaultUnit, got, err, c.want)
		}
	}
}

func TestQuantityTellsNoValueFromBadText(t *testing.T) {
	for text, wantError := range map[string]bool{
		"": false, "N/A": false, "[Not Supported]": false, "ERR!": false, "GPU is lost": false,
		"12 parsecs": true, "1.2.3": true, "high": true,
	} {
		got, err := device.ParseQuantity(text, "")
		if !math.IsNaN(got) || (err != nil) != wantError {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestCountAndPCI(t *testing.T) {
	for text, want := range map[string]*int{"  3  ": new(3), "3.0": new(3), "-1": nil, "4294967295": nil, "N/A": nil} {
		if diff := cmp.Diff(want, device.ParseCount(text)); diff != "" {
			t.Errorf("Count(%q): %s", text, diff)
		}
	}
	for text, want := range map[string]*string{
		"00000000:9B:00.0": new("0000:9b:00"),
		"0001:3b:00":       new("0001:3b:00"),
		"3B:00.0":          new("0000:3b:00"),
		"N/A":              nil,
	} {
		if diff := cmp.Diff(want, device.ParsePCI(text)); diff != "" {
			t.Errorf("PCI(%q): %s", text, diff)
		}
	}
}

func TestImpossibleReadingStaysUnknown(t *testing.T) {
	var readings device.Readings
	err := readings.Set(device.UtilizationReading, 4294967295)
	if !errors.Is(err, device.ErrImpossible) || readings.Utilization != nil {
		t.Errorf("got %v and %v", err, readings.Utilization)
	}
}

func TestFillTakesTheFirstUsableKey(t *testing.T) {
	origins := []device.ReadingSource{
		{Reading: device.TemperatureReading, Keys: []string{"garbled"}},
		{Reading: device.PowerReading, Unit: "W", Keys: []string{"missing", "impossible", "good", "later"}},
	}
	values := map[string]string{"garbled": "warm", "impossible": "99999", "good": "250", "later": "300"}
	var got device.Readings
	impossible, err := got.Fill(origins, values)
	if impossible != 1 || err == nil || !strings.HasPrefix(err.Error(), "garbled: ") {
		t.Errorf("%d impossible, and the error %v", impossible, err)
	}
	if diff := cmp.Diff(device.Readings{Power: new(250.0)}, got); diff != "" {
		t.Error(diff)
	}
}

func TestHolderSurvivesItsLabel(t *testing.T) {
	for label, holder := range map[string]device.Holder{
		"ns/train-0":          {Namespace: new("ns"), Pod: new("train-0")},
		"pod 1f":              {PodUID: new("1f")},
		"job 42":              {Job: new("42")},
		"job 42 of ada":       {Job: new("42"), User: new("ada")},
		"container 9c of ada": {Container: new("9c"), User: new("ada")},
		"user ada":            {User: new("ada")},
		"unidentified":        {Unidentified: true},
		"":                    {},
	} {
		if got := holder.Label(); got != label {
			t.Errorf("got the label %q, want %q", got, label)
		}
		if diff := cmp.Diff(holder, device.ParseHolder(label)); diff != "" {
			t.Errorf("%q: %s", label, diff)
		}
	}
}

func TestXidAdvice(t *testing.T) {
	const recovery = "GPU recovery action changed from 0x0 (None) to "
	for _, c := range []struct {
		code            int
		message         string
		class           string
		lasts, harmless bool
	}{
		{code: 31, class: device.Application},
		{code: 79, class: device.Hardware, lasts: true},
		{code: 119, class: device.Driver, lasts: true},
		{code: 92, class: device.Hardware, harmless: true},
		{code: 145, message: "RLW_RXPIPE Fatal", class: device.Hardware, lasts: true},
		{code: 145, message: "RLW_RXPIPE Nonfatal", class: device.Hardware, harmless: true},
		{code: 145, class: device.Hardware, harmless: true},
		{code: 154, message: recovery + "0x2 (Node Reboot Required)", class: device.Driver, lasts: true},
		{code: 154, message: recovery + "0x0 (None)", class: device.Driver, harmless: true},
		{code: 999, class: "unknown"},
	} {
		fault := device.Fault{Xid: &c.code, Advice: device.XidAdvice(c.code, c.message)}
		facts := fault.Facts("n")
		if fault.Class != c.class || fault.Lasts() != c.lasts || device.Harmless(&facts) != c.harmless {
			t.Errorf("%+v: got %+v", c, fault.Advice)
		}
	}
}

func TestModelNamed(t *testing.T) {
	for name, want := range map[string]device.Model{
		"NVIDIA A100-SXM4-80GB": {TFLOPS: 312, LeastGiB: 40, NamedGiB: 80, MIG: true},
		"a10":                   {TFLOPS: 125, LeastGiB: 24},
		"NVIDIA H100 PCIe":      {TFLOPS: 756, LeastGiB: 80, MIG: true},
		"NVIDIA GH200 480GB":    {TFLOPS: 989, LeastGiB: 96, MIG: true},
		"abacus":                {},
	} {
		if got := device.ModelNamed(name); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func checkRows(t *testing.T, gpu device.GPU, want ...string) {
	t.Helper()
	var got []string
	for _, row := range gpu.Rows(7) {
		got = append(got, sampletest.Format(row))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestHoldersOfASharedGPUGetOnlyTheirOwnUse(t *testing.T) {
	gpu := device.GPU{
		UUID:     new("u"),
		Node:     new("n"),
		Readings: device.Readings{Utilization: new(90.0)},
		Holders:  []device.Holder{{Job: new("2")}, {Job: new("1")}},
		Processes: []device.Process{
			{Holder: "job 1", MemoryUsed: new(100.0)},
			{Holder: "job 1", MemoryUsed: new(50.0)},
		},
	}
	checkRows(t, gpu,
		`gpu_readings,node=n,uuid=u,model= utilization_percent=90,holders="job 1,job 2" 7`,
		`tf_gpu_usage,node=n,uuid=u compute_percentage=90 7`,
		`tf_worker_usage,node=n,uuid=u,worker=job 1,namespace= memory_bytes=150u 7`,
	)
}

func TestComputeInstancesShareTheirGPUInstance(t *testing.T) {
	computeInstance := func(job string) device.Instance {
		return device.Instance{
			ID:       new(1),
			Profile:  new("3g.20gb"),
			Readings: device.Readings{MemoryUsed: new(64.0)},
			Holders:  []device.Holder{{Job: &job}},
		}
	}
	gpu := device.GPU{Index: new(0), Instances: []device.Instance{computeInstance("1"), computeInstance("2")}}
	checkRows(t, gpu,
		`gpu_instance_readings,node=,uuid=index-0,instance=1,profile=3g.20gb memory_used_bytes=64,holders="job 1,job 2" 7`,
	)
}
