package kernellog

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzRecords(f *testing.F) {
	f.Add("4,812,99000000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=1, name=python, GPU has fallen off the bus.\n" +
		"4,813,99000001,-;NVRM: GPU at PCI:0000:3b:00: GPU-a")
	f.Add("3,9,1,-;nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 0 LTSSM Fault Up\\x0a" +
		"NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.")
	f.Fuzz(func(t *testing.T, text string) {
		var follower Follower
		var entries []Entry
		for line := range strings.Lines(text) {
			entries = follower.appendEntry(entries, line)
		}
		follower.setTimes(entries)
		if _, err := json.Marshal(entries); err != nil || len(entries) > strings.Count(text, "\n")+1 {
			t.Fatal(entries, err)
		}
	})
}
