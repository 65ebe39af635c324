package ledger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// Key is something to group or filter by: one of the constants, or "label:NAME".
type Key string

// The fixed keys.
const (
	Account   Key = "account"
	User      Key = "user"
	Namespace Key = "namespace"
	Queue     Key = "queue"
	Pool      Key = "pool"
	QoS       Key = "qos"
	Model     Key = "model"
	Node      Key = "node"
	Job       Key = "job"
	State     Key = "state"
	Outcome   Key = "outcome"
	Cluster   Key = "cluster"
	Day       Key = "day"
	Month     Key = "month"
)

const labelPrefix = "label:"

// KeyNames lists the keys, for help and completion.
func KeyNames() []string {
	var names []string
	for _, key := range []Key{Account, User, Namespace, Queue, Pool, QoS, Model, Node, Job, State, Outcome, Cluster, Day, Month} {
		names = append(names, string(key))
	}
	return append(names, labelPrefix+"NAME")
}

// ParseKey reads the name of a key.
func ParseKey(name string) (Key, error) {
	name = strings.TrimSpace(name)
	lower := strings.ToLower(name)
	switch {
	case strings.HasPrefix(lower, labelPrefix) && len(name) > len(labelPrefix):
		return Key(labelPrefix + name[len(labelPrefix):]), nil
	case lower == "partition":
		return Pool, nil
	case slices.Contains(KeyNames(), lower):
		return Key(lower), nil
	}
	return "", fmt.Errorf("unknown key %.40q; %s", name, words.Suggest(name, KeyNames()))
}

// ofHardware reports whether capacity, which has no holder, can be grouped by k.
func (k Key) ofHardware() bool {
	return k.ofPlace() || k.ofCalendar() || k == Cluster
}

func (k Key) ofPlace() bool    { return k == Model || k == Node || k == Pool }
func (k Key) ofCalendar() bool { return k == Day || k == Month }

// inClass returns the value of k in class, or "".
func (k Key) inClass(class *fleet.Class) string {
	switch k {
	case Queue:
		return class.Queue
	case QoS:
		return class.QoS
	case State:
		return class.State
	}
	return ""
}

// inOwner returns the value of k in owner, or "".
func (k Key) inOwner(owner *fleet.Owner) string {
	switch k {
	case Account:
		return owner.Account
	case User:
		return owner.User
	case Namespace:
		return owner.Namespace
	case Cluster:
		return owner.Cluster
	}
	name, isLabel := strings.CutPrefix(string(k), labelPrefix)
	if !isLabel {
		return ""
	}
	if value, ok := owner.Labels[name]; ok {
		return value
	}
	// A label that came from a column has that column's spelling.
	value := ""
	for other := range owner.Labels {
		if literal.Key(other) == literal.Key(name) {
			value = max(value, owner.Labels[other])
		}
	}
	return value
}
