package health

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// node is a Health, with all that it has ever saved. Times are in minutes.
type node struct {
	*Health
	t       *testing.T
	saved   []byte
	records fleet.Records
}

func minute(n int) fleet.Time { return fleet.Time(n) * 60_000 }

func start(t *testing.T, at int) *node {
	n := &node{t: t}
	n.restart("boot1", 0, at)
	return n
}

func (n *node) save() {
	saved, events := n.TakeChanges()
	if saved != nil {
		n.saved = saved
	}
	for _, event := range events {
		if err := n.records.Add(event, nil); err != nil {
			n.t.Fatal(err)
		}
	}
}

func (n *node) restart(boot string, booted, now int) {
	if n.Health != nil {
		n.save()
	}
	var err error
	n.Health, err = New("n", n.saved, boot, minute(booted), minute(now))
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) want(faults ...string) {
	n.t.Helper()
	n.save()
	var got []string
	for _, f := range fleet.Settle(n.records).Faults {
		end := "open"
		if f.End.Known() {
			end = fmt.Sprint(f.End / 60_000)
		}
		got = append(got, fmt.Sprintf("%s %s%s %d-%s %v", f.Name(), f.UUID, f.Port, f.Start/60_000, end, f.Holders))
	}
	if strings.Join(got, "; ") != strings.Join(faults, "; ") {
		n.t.Errorf("\n got %q\nwant %q", got, faults)
	}
}

// see lists GPU-a at bus 3a, and so on, each held by a job.
func (n *node) see(letters, job string, energy float64, at int) []GPU {
	var gpus []device.GPU
	for _, letter := range letters {
		gpu := device.GPU{
			UUID:    new("GPU-" + string(letter)),
			PCI:     new("0000:3" + strings.ToLower(string(letter)) + ":00"),
			Holders: []device.Holder{{Job: &job}},
		}
		gpu.Energy = &energy
		gpus = append(gpus, gpu)
	}
	return n.SawGPUs(NVIDIA, gpus, minute(at))
}

func xid(code int, letter string) device.Fault {
	f := device.XidFault(code, "")
	f.PCI = new("0000:3" + letter + ":00")
	return f
}

// Scenario D4.
func TestEachIncidentIsOneFault(t *testing.T) {
	n := start(t, 0)
	n.see("ab", "1", 1, 600)
	for sequence := range int64(50) {
		n.Logged(xid(31, "a"), sequence, minute(600))
	}
	byDriver := device.XidFault(31, "")
	byDriver.UUID = new("GPU-a")
	n.Reported(byDriver, minute(600)+5000)
	n.Logged(xid(31, "a"), 50, minute(620))
	n.restart("boot1", 0, 840)
	n.see("ab", "2", 2, 840)
	n.Logged(xid(31, "a"), 50, minute(620)+2000) // the log is read again from its start
	n.want("Xid 31 GPU-a 600-600 [job 1]", "Xid 31 GPU-a 620-620 []")
	if len(n.records.Faults) != 2 {
		t.Errorf("%d events were sent", len(n.records.Faults))
	}
}

// Scenario D6.
func TestLostGPUIsOneFaultUntilItIsBack(t *testing.T) {
	lost := device.Fault{Kind: fleet.FaultLost, PCI: new("0000:3b:00"), Advice: device.LostGPU}
	n := start(t, 0)
	n.see("abc", "1", 1, 10)
	n.Logged(lost, 1, minute(10))
	n.see("abc", "1", 1, 10)
	n.see("ac", "1", 1, 11)
	n.restart("boot2", 20, 21)
	if missing := n.see("ac", "2", 1, 21); len(missing) != 1 || missing[0].UUID != "GPU-b" {
		t.Errorf("after a reboot: %+v", missing)
	}
	n.want("Lost GPU GPU-b 10-open [job 1]")
	if missing := n.see("aBc", "2", 1, 30); len(missing) != 0 {
		t.Errorf("with a new GPU in its slot: %+v", missing)
	}
	n.want("Lost GPU GPU-b 10-30 [job 1]")

	n.see("aB", "2", 1, 40)
	n.Clear(minute(50))
	n.see("aB", "2", 1, 60)
	n.want("Lost GPU GPU-b 10-30 [job 1]", "Lost GPU GPU-c 40-50 []")
}

func TestFaultsFromBeforeTheFirstStart(t *testing.T) {
	n := start(t, 100)
	n.Logged(xid(119, "a"), 1, minute(10))
	n.Logged(xid(79, "a"), 2, minute(20))
	n.Logged(xid(79, "b"), 3, minute(30))
	if missing := n.see("a", "1", 1, 100); len(missing) != 1 || missing[0].UUID != "0000:3b:00" {
		t.Errorf("%+v", missing)
	}
	n.want("Xid 119  10-10 []", "Xid 79  20-20 []", "Xid 79  30-open []")
}

func TestLastingFaultEndsAtAResetOrAReboot(t *testing.T) {
	n := start(t, 0)
	n.see("ab", "1", 500, 1)
	n.Logged(xid(48, "a"), 1, minute(10))
	n.Logged(xid(48, "a"), 2, minute(15))
	n.see("ab", "1", 600, 20)
	n.want("Xid 48 GPU-a 10-open []")
	n.restart("boot1", 0, 25)
	n.see("ab", "1", 3, 30)
	n.Logged(xid(119, "b"), 3, minute(40))
	n.restart("boot2", 50, 55)
	n.Logged(xid(13, "b"), 1, minute(60))
	n.want("Xid 48 GPU-a 10-30 []", "Xid 119 GPU-b 40-50 []", "Xid 13 GPU-b 60-60 []")
}

func TestFormat1StillLoads(t *testing.T) {
	n := &node{t: t, saved: []byte(`{"since":0,"boot":"boot1","sequence":8,"ports":{"mlx5_0/1":{"up":true,"downs":3}},
		"gpus":[{"vendor":"nvidia","uuid":"GPU-a","pci":"0000:3a:00",
			"model":"H100","index":0,"missing":true,"energy":5}],
		"open":[{"kind":"fault","id":"x",
			"fault":{"node":"n","kind":"lost","uuid":"GPU-a","class":"hardware","start":"1970-01-01T00:10:00Z"}}]}`)}
	n.restart("boot1", 0, 20)
	n.Logged(xid(13, "a"), 7, minute(5))
	n.see("a", "1", 9, 30)
	n.SawPort("mlx5_0/1", Port{true, 4}, minute(40))
	n.want("Lost GPU GPU-a 10-30 []", "Link down mlx5_0/1 40-40 []")
}

func TestLinkFlaps(t *testing.T) {
	n := start(t, 0)
	for i, port := range []Port{{true, 3}, {true, 3}, {true, 4}, {false, 5}, {false, 5}, {true, 5}, {true, 0}} {
		n.SawPort("mlx5_0/1", port, minute(10*i))
		n.SawPort("mlx5_1/1", Port{}, minute(10*i))
	}
	n.want("Link down mlx5_0/1 20-20 []", "Link down mlx5_0/1 30-50 []")
}
