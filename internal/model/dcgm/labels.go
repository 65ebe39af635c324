package dcgm

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

// Labels are those of a sample, as the exporter or a Prometheus has them.
type Labels []sample.Tag

// Text returns the value of the first of some keys that is there, in any letter case.
func (l Labels) Text(keys ...string) string {
	for _, key := range keys {
		for _, tag := range l {
			if len(tag.Key) == len(key) && strings.EqualFold(tag.Key, key) {
				return tag.Value
			}
		}
	}
	return ""
}

func (l Labels) first(keys ...string) *string {
	if text := l.Text(keys...); text != "" {
		return new(strings.Clone(text))
	}
	return nil
}

const ownPod = "dcgm-exporter"

// Node names the GPU's node. In a pod the exporter may give the pod's name as the host's.
func (l Labels) Node() string {
	host := l.Text("Hostname")
	if host != "" && !strings.Contains(host, ownPod) {
		return host
	}
	target := l.Text("instance")
	if port := strings.LastIndexByte(target, ':'); port > 0 {
		target = target[:port]
	}
	return cmp.Or(l.Text("node", "kubernetes_node", "exported_node", "nodename"), host, target)
}

// Holder returns the pod or the job that the sample names, if any.
func (l Labels) Holder() (h device.Holder) {
	// Behind Prometheus, the plain names are those of the exporter's own pod.
	if l.Text("exported_pod") != "" {
		h = device.Holder{Namespace: l.first("exported_namespace"), Pod: l.first("exported_pod"), Container: l.first("exported_container")}
	} else if pod := l.Text("pod", "pod_name"); pod != "" && !strings.Contains(pod, ownPod) {
		h = device.Holder{Namespace: l.first("namespace", "pod_namespace"), Pod: l.first("pod", "pod_name"), Container: l.first("container", "container_name")}
	}
	h.Job = l.first("hpc_job")
	return h
}
