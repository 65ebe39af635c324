package kube

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/source/document"
)

type scalar = document.Scalar

// object is what we need of a pod, a node or a list. The API's own types would
// refuse the numbers and times that hand-edited files have.
type object struct {
	header
	Spec struct {
		podSpec
		Unschedulable scalar
		Taints        []struct{ Key, TimeAdded scalar }
	}
	Status struct {
		Phase, StartTime, QoSClass               scalar
		Conditions                               conditions
		ContainerStatuses, InitContainerStatuses []containerStatus
		ResourceClaimStatuses                    []podClaim
		Capacity, Allocatable                    map[string]scalar
	}
}

// header is what objects of every kind have.
type header struct {
	Kind, APIVersion scalar
	Metadata         struct {
		Name, Namespace, UID, Continue, ResourceVersion scalar
		CreationTimestamp, DeletionTimestamp            scalar
		Labels, Annotations                             map[string]scalar
		OwnerReferences                                 []struct{ Kind, Name, UID, Controller scalar }
	}
}

type podSpec struct {
	NodeName                   scalar
	NodeSelector               map[string]scalar
	Containers, InitContainers []container
	ResourceClaims             []podClaim
}

type podClaim struct{ Name, ResourceClaimName scalar }

type container struct {
	Name, RestartPolicy scalar
	Resources           struct{ Limits, Requests map[string]scalar }
}

type condition struct{ Type, Status, Reason, Message, LastTransitionTime, LastHeartbeatTime scalar }

type conditions []condition

type containerStatus struct {
	Name, RestartCount scalar
	State, LastState   struct {
		Running, Terminated struct{ StartedAt, FinishedAt, ExitCode scalar }
		Waiting             struct{ Reason, Message scalar }
	}
}

func (list conditions) find(name string) (c condition, isTrue bool) {
	for _, c := range list {
		if strings.EqualFold(string(c.Type), name) {
			return c, strings.EqualFold(string(c.Status), "true")
		}
	}
	return condition{}, false
}

func (o *object) condition(name string) (c condition, isTrue bool) {
	return o.Status.Conditions.find(name)
}

func (h *header) head() *header { return h }

func (h *header) namespace() string { return string(cmp.Or(h.Metadata.Namespace, "default")) }

// path is NAMESPACE/NAME.
func (h *header) path() string { return h.namespace() + "/" + string(h.Metadata.Name) }

// ref names an object in a namespace; the zero one is none.
type ref struct{ kind, name, uid string }

// owner returns the object's controller, or else its only owner.
func (h *header) owner() ref {
	for _, o := range h.Metadata.OwnerReferences {
		if o.Controller == "true" || len(h.Metadata.OwnerReferences) == 1 {
			return ref{string(o.Kind), string(o.Name), string(o.UID)}
		}
	}
	return ref{}
}
