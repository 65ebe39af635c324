package device

import (
	"cmp"
	"slices"
	"strings"
)

// Holder is a pod, a batch job, a container or a user that has a GPU or a slice of
// one. The GPU's readings are not its own if there are others.
type Holder struct {
	Namespace *string `json:"namespace"`
	Pod       *string `json:"pod"`
	PodUID    *string `json:"pod_uid"`
	Container *string `json:"container"`
	Job       *string `json:"job"`
	User      *string `json:"user"`
	// Utilization and MemoryUsed are its share of a GPU that others hold too, where an exporter gives that.
	Utilization *float64 `json:"utilization_percent,omitempty"`
	MemoryUsed  *float64 `json:"memory_used_bytes,omitempty"`
	// Unidentified stands for processes whose owner cannot be looked up.
	Unidentified bool `json:"-"`
}

const unidentified = "unidentified"

// String names the holder, the same for all that one pod or job runs; "" if
// nothing is known.
func (h Holder) String() string {
	switch {
	case h.Pod != nil:
		return orEmpty(h.Namespace) + "/" + *h.Pod
	case h.PodUID != nil:
		return "pod " + *h.PodUID
	case h.Job != nil:
		return "job " + *h.Job
	case h.Container != nil:
		return "container " + *h.Container
	case h.User != nil:
		return "user " + *h.User
	case h.Unidentified:
		return unidentified
	}
	return ""
}

// Label is the holder as samples have it: its String, and the user of a job or a
// container. It has no comma.
func (h Holder) Label() string {
	label := h.String()
	if h.User != nil && cmp.Or(h.Pod, h.PodUID) == nil && cmp.Or(h.Job, h.Container) != nil {
		label += " of " + *h.User
	}
	return strings.ReplaceAll(label, ",", "_")
}

// ParseHolder is the reverse of Label.
func ParseHolder(label string) (h Holder) {
	kind, rest, _ := strings.Cut(label, " ")
	name, user, owned := strings.Cut(rest, " of ")
	if owned {
		h.User = &user
	}
	switch kind {
	case "":
	case unidentified:
		h.Unidentified = true
	case "user":
		h.User = &rest
	case "pod":
		h.PodUID = &rest
	case "job":
		h.Job = &name
	case "container":
		h.Container = &name
	default:
		namespace, pod, _ := strings.Cut(label, "/")
		h = Holder{Namespace: &namespace, Pod: &pod}
	}
	return h
}

// Labels returns those of holders, sorted.
func Labels(holders []Holder) (labels []string) {
	for _, h := range holders {
		labels = append(labels, h.Label())
	}
	slices.Sort(labels)
	return labels
}

// WithHolder adds a holder to a list, or completes the entry that is there.
func WithHolder(holders []Holder, h Holder) []Holder {
	i := slices.IndexFunc(holders, func(other Holder) bool { return other.String() == h.String() })
	switch {
	case i >= 0:
		known := &holders[i]
		known.PodUID, known.Container, known.User = cmp.Or(known.PodUID, h.PodUID), cmp.Or(known.Container, h.Container), cmp.Or(known.User, h.User)
	case h.String() != "":
		holders = append(holders, h)
	}
	return holders
}
