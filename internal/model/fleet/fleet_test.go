package fleet_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gputally/gputally/internal/model/fleet"
)

func TestExpandHosts(t *testing.T) {
	for list, want := range map[string]string{
		"n1":                  "n1",
		"gpu[08-10,12],login": "gpu08 gpu09 gpu10 gpu12 login",
		"r[1-2]n[1-2]-ib":     "r1n1-ib r1n2-ib r2n1-ib r2n2-ib",
		"n[1-":                "never closed",
		"n[3-1]":              "not a range",
		"n[0-4000000000]":     "more than 100000 hosts",
		"a[1-999]b[1-999]":    "more than 100000 hosts",
	} {
		hosts, err := fleet.ExpandHosts(list)
		got := strings.Join(hosts, " ")
		isWantedError := err != nil && strings.Contains(err.Error(), want)
		if got != want && !isWantedError {
			t.Errorf("%s: got %.80q, %v; want %s", list, got, err, want)
		}
	}
}

func FuzzExpandHosts(f *testing.F) {
	f.Add("gpu[08-10,12],r[1-2]n[1-2]")
	f.Fuzz(func(t *testing.T, list string) {
		if hosts, _ := fleet.ExpandHosts(list); len(hosts) > fleet.MaxHosts {
			t.Errorf("%d hosts", len(hosts))
		}
	})
}

func TestMIGFraction(t *testing.T) {
	for name, want := range map[string]fleet.Fraction{
		"a100_3g.20gb":                {Num: 3, Den: 7},
		"NVIDIA-H100-NVL-MIG-1g.12gb": {Num: 1, Den: 7},
		"1g.10gb+me":                  {Num: 1, Den: 7},
		"1c.3g.20gb":                  {Num: 1, Den: 7},
		"2g.12gb":                     {Num: 2, Den: 4},
		"nvidia_a30_1g.6gb":           {Num: 1, Den: 4},
		"a100_80gb":                   {},
	} {
		if got, _ := fleet.MIGFraction(fleet.SplitMIG(name)); got != want {
			t.Errorf("%s: %v, want %v", name, got, want)
		}
	}
}

func TestStartOfDay(t *testing.T) {
	for zoneName, want := range map[string]string{
		"America/Santiago": "2026-09-06T01:00:00-03:00", // midnight is skipped
		"America/Havana":   "2026-11-01T00:00:00-04:00", // midnight comes twice
		"Asia/Beirut":      "2026-03-29T01:00:00+03:00",
		"Europe/Paris":     "2026-10-25T00:00:00+02:00",
	} {
		zone, err := time.LoadLocation(zoneName)
		day, errDay := time.Parse(time.RFC3339, want)
		if err != nil || errDay != nil {
			t.Fatal(err, errDay)
		}
		if got := fleet.StartOfDay(day.Year(), day.Month(), day.Day(), zone).Format(zone); got != want {
			t.Errorf("%s: %s, want %s", zoneName, got, want)
		}
	}
}

// FuzzEventRoundTrip checks that a record survives its wire form, since that is what a server stores.
func FuzzEventRoundTrip(f *testing.F) {
	f.Add(`{"kind":"job","id":"1","cluster":"c","job":{"alias":"7_3","labels":{"a":"b"},
		"gpus":[{"model":"m","slice":"shard","count":"0.25"}],"claim":{"tflops_request":"1.5","vram_bytes_limit":"9"},
		"start":"2026-11-01T00:00:00.123+02:00","starting":true,"elapsed_seconds":"1.5","limit_seconds":"60"}}`)
	f.Add(`{"kind":"node","id":"n","node":{"pools":["p"],"gpus":[{"count":"8"}],"slices":{"shard":64},
		"unavailable_gpus":"1","from":"2026-11-01T00:00:00Z"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var event fleet.Event
		var first, second fleet.Records
		if json.Unmarshal([]byte(text), &event) != nil || first.Add(event, new(fleet.Interner)) != nil {
			return
		}
		for event := range first.Events {
			if err := second.Add(event, new(fleet.Interner)); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(first, second); diff != "" {
			t.Error(diff)
		}
	})
}
