package dcgm

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

// The labels that identify a GPU or a MIG instance.
const (
	UUIDLabel       = "UUID"
	IndexLabel      = "gpu"
	ModelLabel      = "modelName"
	InstanceIDLabel = "GPU_I_ID"
	ProfileLabel    = "GPU_I_PROFILE"
)

// exporterPodName is a part of the name of the pod that the exporter itself runs in.
const exporterPodName = "dcgm-exporter"

// Labels is the labels of one of the exporter's series. They may come straight from the exporter, or by way of a
// Prometheus, which adds and renames some.
type Labels []sample.Tag

// Text returns the value of the first of the keys that is present, in any letter case, or "" if none is.
func (l Labels) Text(keys ...string) string {
	for _, key := range keys {
		for _, tag := range l {
			// Comparing the lengths first saves most calls, and this runs several times for each sample.
			if len(tag.Key) == len(key) && strings.EqualFold(tag.Key, key) {
				return tag.Value
			}
		}
	}
	return ""
}

// copyOf is like Text, but returns a copy that may be kept, or nil in place of "".
func (l Labels) copyOf(keys ...string) *string {
	text := l.Text(keys...)
	if text == "" {
		return nil
	}
	return new(strings.Clone(text))
}

// Node returns the name of the GPU's node. That is usually the label Hostname, but an exporter in a pod may put its
// pod's name there. Then the labels that Prometheus adds are better.
func (l Labels) Node() string {
	host := l.Text("Hostname")
	if host != "" && !strings.Contains(host, exporterPodName) {
		return host
	}
	node := l.Text("node", "kubernetes_node", "exported_node", "nodename")
	return cmp.Or(node, host, withoutPort(l.Text("instance")))
}

func withoutPort(address string) string {
	colon := strings.LastIndexByte(address, ':')
	if colon <= 0 {
		return address
	}
	return address[:colon]
}

// Holder returns the pod or the job that the series names. If it names neither, the result is the zero Holder.
func (l Labels) Holder() device.Holder {
	holder := device.Holder{Job: l.copyOf("hpc_job")}

	// Prometheus may use the plain labels for the exporter's own pod, and rename the holder's to "exported_".
	if l.Text("exported_pod") != "" {
		holder.Namespace = l.copyOf("exported_namespace")
		holder.Pod = l.copyOf("exported_pod")
		holder.Container = l.copyOf("exported_container")
		return holder
	}
	pod := l.Text("pod", "pod_name")
	if pod != "" && !strings.Contains(pod, exporterPodName) {
		holder.Namespace = l.copyOf("namespace", "pod_namespace")
		holder.Pod = l.copyOf("pod", "pod_name")
		holder.Container = l.copyOf("container", "container_name")
	}
	return holder
}
