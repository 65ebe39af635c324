package cli

import (
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/literal"
	"github.com/gputally/gputally/internal/recorder"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/strictyaml"
)

// parseLength reads a length of time, which may be in days.
func parseLength(text string) (time.Duration, error) {
	length, err := literal.Numbers{}.Duration([]byte(text), fleet.Second)
	if err != nil || length < 0 || length > 20*366*fleet.Day {
		return 0, fmt.Errorf("%.40q is not a length of time, such as 30s or 90d", text)
	}
	return time.Duration(length) * time.Millisecond, nil
}

func parseClusters(list strictyaml.Value, path func(strictyaml.Value) string) (clusters []followed) {
	for _, item := range list.List() {
		fields := item.Fields([]string{"name", "scheduler", "kubeconfig", "context", "period", "history"}, map[string]string{"type": "scheduler", "kind": "scheduler", "interval": "period"})
		f := followed{
			scheduler: fleet.Fold(fields["scheduler"].Text()), name: fields["name"].Text(),
			kubeconfig: path(fields["kubeconfig"]), context: fields["context"].Text(), history: fields["history"].Text(),
		}
		var err error
		if period := fields["period"]; period.Present() {
			f.period, err = parseLength(period.Text())
			period.Check(err)
		}
		if history := fields["history"]; history.Present() {
			_, err = parseLength(history.Text())
			history.Check(err)
		}
		switch {
		case f.scheduler != kube.Scheduler && f.scheduler != slurm.Scheduler:
			item.Fail(`each needs a "scheduler": kubernetes or slurm`)
		case f.scheduler == slurm.Scheduler && f.kubeconfig+f.context != "" || f.scheduler == kube.Scheduler && f.history != "":
			item.Fail("kubeconfig and context are for Kubernetes, and history is for Slurm")
		case slices.ContainsFunc(clusters, f.clashes):
			item.Fail("each needs a name of its own, and a server can poll only one Slurm: run `gputally follow slurm` for another")
		}
		clusters = append(clusters, f)
	}
	return clusters
}

func (f followed) clashes(other followed) bool {
	sameKind := f.scheduler == other.scheduler
	return f.name == other.name && (sameKind || f.name != "") || sameKind && f.scheduler == slurm.Scheduler
}

func parseRecorder(value strictyaml.Value) (off bool, _ recorder.Hardware) {
	fields := value.Fields([]string{"enabled", "models", "oversell"}, map[string]string{"pools": "oversell"})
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
