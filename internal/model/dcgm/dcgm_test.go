package dcgm_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

// labels parses text such as "UUID=u gpu=0".
func labels(text string) dcgm.Labels {
	var parsed dcgm.Labels
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		parsed = append(parsed, sample.Tag{Key: key, Value: value})
	}
	return parsed
}

func add(scrape *dcgm.Scrape, metric, labelText string, value float64) {
	row := sample.Row{Tags: labels(labelText)}
	row.SetMetric("DCGM_FI_"+metric, sample.FloatValue(value))
	scrape.Add(&row)
}

func TestNode(t *testing.T) {
	for text, want := range map[string]string{
		"Hostname=gpu01 node=other":             "gpu01",
		"hostname=gpu01":                        "gpu01",
		"Hostname=dcgm-exporter-x7 node=gpu01":  "gpu01",
		"Hostname=dcgm-exporter-x7 instance=ip": "dcgm-exporter-x7",
		"instance=gpu01:9400":                   "gpu01",
	} {
		if got := labels(text).Node(); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestHolder(t *testing.T) {
	for text, want := range map[string]string{
		"namespace=ns pod=train":                                       "ns/train",
		"pod_namespace=ns pod_name=train":                              "ns/train",
		"namespace=ops pod=x exported_namespace=ns exported_pod=train": "ns/train",
		"namespace=ops pod=dcgm-exporter-x7":                           "",
		"hpc_job=42":                                                   "job 42",
	} {
		if got := labels(text).Holder().String(); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestMetricConvertsToTheExportersUnit(t *testing.T) {
	name, value, ok := dcgm.Metric(device.MemoryUsedReading, 3*1024*1024)
	if name != "DCGM_FI_DEV_FB_USED" || value != 3 || !ok {
		t.Errorf("got %s, %v, %v", name, value, ok)
	}
	if name, _, ok := dcgm.Metric("nvlink_tx_bytes", 1); ok {
		t.Errorf("got %s for a reading that the exporter lacks", name)
	}
}

func TestScrapeConvertsUnitsAndDropsImpossibleValues(t *testing.T) {
	var scrape dcgm.Scrape
	const gpu = "Hostname=n UUID=u gpu=1 device=nvidia3"
	add(&scrape, "DEV_FB_USED", gpu, 2)
	add(&scrape, "PROF_SM_ACTIVE", gpu, 0.25)
	add(&scrape, "DEV_GPU_UTIL", gpu, 4294967295)
	add(&scrape, "DEV_MEMORY_TEMP", gpu, 0) // a card with no such sensor
	add(&scrape, "DEV_GPU_UTIL", "Hostname=n", 50)

	if len(scrape.GPUs) != 1 || scrape.GPUs[0].Impossible != 1 {
		t.Fatalf("want one GPU with one impossible reading, got %+v", scrape.GPUs)
	}
	want := device.NewGPU()
	want.UUID = new("u")
	want.Node = new("n")
	want.Index = new(1)
	want.Minor = new(3)
	want.MemoryUsed = new(2.0 * 1024 * 1024)
	want.SMActive = new(25.0)
	if diff := cmp.Diff(want, scrape.GPUs[0].GPU); diff != "" {
		t.Error(diff)
	}
}

func TestScrapeGivesPowerToTheCardAndActivityToItsInstance(t *testing.T) {
	var scrape dcgm.Scrape
	const instance = "UUID=u GPU_I_ID=5 GPU_I_PROFILE=1g.5gb hpc_job=42"
	add(&scrape, "DEV_POWER_USAGE", instance, 210)
	add(&scrape, "PROF_GR_ENGINE_ACTIVE", instance, 0.5)

	want := device.NewGPU()
	want.UUID = new("u")
	want.MIG = new(true)
	want.Power = new(210.0)
	want.Instances = []device.Instance{{
		ID:       new(5),
		Profile:  new("1g.5gb"),
		Readings: device.Readings{EngineActive: new(50.0)},
		Holders:  []device.Holder{{Job: new("42")}},
	}}
	if diff := cmp.Diff(want, scrape.GPUs[0].GPU); diff != "" {
		t.Error(diff)
	}
}

func TestPodsSeriesIsItsPartOnlyBesideTheWholeDevices(t *testing.T) {
	var scrape dcgm.Scrape
	add(&scrape, "DEV_GPU_UTIL", "UUID=shared", 90)
	add(&scrape, "DEV_GPU_UTIL", "UUID=shared pod=p", 30)
	add(&scrape, "DEV_GPU_UTIL", "UUID=own pod=p", 30)

	shared, own := scrape.GPUs[0], scrape.GPUs[1]
	got := []*float64{shared.Utilization, shared.Holders[0].Utilization, own.Utilization, own.Holders[0].Utilization}
	if diff := cmp.Diff([]*float64{new(90.0), new(30.0), new(30.0), nil}, got); diff != "" {
		t.Error(diff)
	}
}
