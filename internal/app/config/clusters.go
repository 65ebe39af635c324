package config

import (
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/recorder"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Cluster is one to follow. What is zero has its default.
type Cluster struct {
	Scheduler, Name     string
	Kubeconfig, Context string
	Period              time.Duration
	History             string
}

// ParseLength reads a length of time, which may be in days.
func ParseLength(text string) (time.Duration, error) {
	length, err := literal.Numbers{}.Duration([]byte(text), fleet.Second)
	if err != nil || length < 0 || length > 20*366*fleet.Day {
		return 0, fmt.Errorf("%.40q is not a length of time, such as 30s or 90d", text)
	}
	return time.Duration(length) * time.Millisecond, nil
}

func parseClusters(list strictyaml.Value, path pathOf) (clusters []Cluster) {
	for _, item := range list.List() {
		fields := item.Fields(keysUnder("clusters"), map[string]string{"type": "scheduler", "kind": "scheduler", "interval": "period"})
		f := Cluster{
			Scheduler: fleet.Fold(fields["scheduler"].Text()), Name: fields["name"].Text(),
			Kubeconfig: path(fields["kubeconfig"]), Context: fields["context"].Text(), History: fields["history"].Text(),
		}
		var err error
		if period := fields["period"]; period.Present() {
			f.Period, err = ParseLength(period.Text())
			period.Check(err)
		}
		if history := fields["history"]; history.Present() {
			_, err = ParseLength(history.Text())
			history.Check(err)
		}
		switch {
		case f.Scheduler != kube.Scheduler && f.Scheduler != slurm.Scheduler:
			item.Fail(`each needs a "scheduler": kubernetes or slurm`)
		case f.Scheduler == slurm.Scheduler && f.Kubeconfig+f.Context != "" || f.Scheduler == kube.Scheduler && f.History != "":
			item.Fail("kubeconfig and context are for Kubernetes, and history is for Slurm")
		case slices.ContainsFunc(clusters, f.clashes):
			item.Fail("each needs a name of its own, and a server can poll only one Slurm: run `gputally follow slurm` for another")
		}
		clusters = append(clusters, f)
	}
	return clusters
}

func (f Cluster) clashes(other Cluster) bool {
	sameKind := f.Scheduler == other.Scheduler
	return f.Name == other.Name && (sameKind || f.Name != "") || sameKind && f.Scheduler == slurm.Scheduler
}

func parseRecorder(value strictyaml.Value) (off bool, _ recorder.Hardware) {
	fields := value.Fields(keysUnder("recorder"), map[string]string{"pools": "oversell"})
	return !parseSwitch(fields["enabled"], true), recorder.ParseHardware(fields["models"], fields["oversell"])
}

func parseSwitch(value strictyaml.Value, otherwise bool) bool {
	switch fleet.Fold(value.Text()) {
	case "true", "yes":
		return true
	case "false", "no":
		return false
	}
	value.Fail("use true or false")
	return otherwise
}
