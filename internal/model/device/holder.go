package device

import (
	"cmp"
	"slices"
	"strings"
)

// Holder is whoever has a GPU or a slice of one, as the node sees it: a pod, a batch job, a container or a user. If
// a GPU has several holders, its readings are not those of any one of them. Its JSON is public.
type Holder struct {
	Namespace *string `json:"namespace"`
	Pod       *string `json:"pod"`
	PodUID    *string `json:"pod_uid"`
	Container *string `json:"container"`
	Job       *string `json:"job"`
	User      *string `json:"user"`
	// Utilization and MemoryUsed are the holder's own part of a shared GPU, if an exporter reports that.
	Utilization *float64 `json:"utilization_percent,omitempty"`
	MemoryUsed  *float64 `json:"memory_used_bytes,omitempty"`
	// Unidentified is set for a holder that stands for processes whose owner cannot be looked up.
	Unidentified bool `json:"-"`
}

const (
	unidentifiedName = "unidentified"
	// userSeparator comes between a job or a container and its user, in a label.
	userSeparator = " of "
)

// String returns the holder's name, such as "ns/train-0", "job 42" or "user ada". It is the same for everything that
// one pod or job runs, and is "" if nothing is known.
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
		return unidentifiedName
	}
	return ""
}

// Label returns the holder as samples store it. That is its name, followed by the user for a job or a container, as
// in "job 42 of ada". It contains no comma, so that labels can be joined with commas.
func (h Holder) Label() string {
	label := h.String()
	isPod := h.Pod != nil || h.PodUID != nil
	isJobOrContainer := !isPod && (h.Job != nil || h.Container != nil)
	if isJobOrContainer && h.User != nil {
		label += userSeparator + *h.User
	}
	return strings.ReplaceAll(label, ",", "_")
}

// ParseHolder is the reverse of Holder.Label.
func ParseHolder(label string) Holder {
	var h Holder
	kind, rest, _ := strings.Cut(label, " ")
	name, user, hasUser := strings.Cut(rest, userSeparator)
	if hasUser {
		h.User = &user
	}
	switch kind {
	case "": // nobody
	case unidentifiedName:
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
		return Holder{Namespace: &namespace, Pod: &pod}
	}
	return h
}

// Labels returns the labels of holders, sorted.
func Labels(holders []Holder) []string {
	var labels []string
	for _, h := range holders {
		labels = append(labels, h.Label())
	}
	slices.Sort(labels)
	return labels
}

// WithHolder returns holders with h added, unless h has no name. If there is already a holder of the same name,
// WithHolder fills in what that one lacks instead, in place.
func WithHolder(holders []Holder, h Holder) []Holder {
	name := h.String()
	for i := range holders {
		known := &holders[i]
		if known.String() == name {
			known.PodUID = cmp.Or(known.PodUID, h.PodUID)
			known.Container = cmp.Or(known.Container, h.Container)
			known.User = cmp.Or(known.User, h.User)
			return holders
		}
	}
	if name == "" {
		return holders
	}
	return append(holders, h)
}
