package config

import (
	"errors"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// Cluster is a cluster for the server to follow. A zero value stands for the default.
type Cluster struct {
	Scheduler, Name string
	// Kubeconfig and Context are only for Kubernetes.
	Kubeconfig, Context string
	// Period is the time between two checks.
	Period time.Duration
	// History is how far back the first poll of Slurm goes, in a form that ParseLength reads.
	History string
}

type clusterYAML struct {
	Name       string                     `yaml:"name"`
	Scheduler  string                     `yaml:"scheduler" suggestFor:"type,kind"`
	Kubeconfig string                     `yaml:"kubeconfig"`
	Context    string                     `yaml:"context"`
	Period     duration                   `yaml:"period" suggestFor:"interval"`
	History    strictyaml.Located[string] `yaml:"history"`
}

func (r reader) clusters(list []strictyaml.Located[clusterYAML]) ([]Cluster, error) {
	var clusters []Cluster
	for _, item := range list {
		written := item.Value
		if written.History.Given() {
			if _, err := ParseLength(written.History.Value); err != nil {
				return nil, written.History.Wrap(err)
			}
		}
		cluster := Cluster{
			Scheduler:  fleet.Fold(written.Scheduler),
			Name:       written.Name,
			Kubeconfig: r.resolvePath(written.Kubeconfig),
			Context:    written.Context,
			Period:     time.Duration(written.Period),
			History:    written.History.Value,
		}
		if err := cluster.check(clusters); err != nil {
			return nil, item.Wrap(err)
		}
		clusters = append(clusters, cluster)
	}
	return clusters, nil
}

// check reports a mistake in c, or a conflict with one of the clusters before it.
func (c Cluster) check(earlier []Cluster) error {
	isKubernetes := c.Scheduler == kube.Scheduler
	isSlurm := c.Scheduler == slurm.Scheduler
	hasKubernetesKeys := c.Kubeconfig != "" || c.Context != ""
	switch {
	case !isKubernetes && !isSlurm:
		return errors.New(`each needs a "scheduler": kubernetes or slurm`)
	case isSlurm && hasKubernetesKeys, isKubernetes && c.History != "":
		return errors.New("kubeconfig and context are for Kubernetes, and history is for Slurm")
	case slices.ContainsFunc(earlier, c.conflictsWith):
		return errors.New("each needs a name of its own, and a server can poll only one Slurm: " +
			"run `gputally follow slurm` for another")
	}
	return nil
}

// conflictsWith reports whether one server cannot follow both clusters.
func (c Cluster) conflictsWith(other Cluster) bool {
	if c.Scheduler != other.Scheduler {
		// Two schedulers may both leave out the name, since their default names differ.
		return c.Name != "" && c.Name == other.Name
	}
	return c.Scheduler == slurm.Scheduler || c.Name == other.Name
}
