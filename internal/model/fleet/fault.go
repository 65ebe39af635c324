package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// FaultFacts say what went wrong and where. Their JSON is public.
type FaultFacts struct {
	Node    string   `json:"node"`
	Kind    string   `json:"kind" enum:"xid,sxid,lost,link" doc:"Of a GPU; of an NVSwitch; a GPU that is gone; a network port that went down."`
	Xid     *int     `json:"xid,omitempty"`
	SXid    *int     `json:"sxid,omitempty"`
	UUID    string   `json:"uuid,omitempty"`
	PCI     string   `json:"pci,omitempty"`
	Port    string   `json:"port,omitempty" doc:"ADAPTER/PORT."`
	Class   string   `json:"class" enum:"application,driver,hardware,unknown"`
	Meaning string   `json:"meaning,omitempty"`
	Action  string   `json:"action,omitempty"`
	Message string   `json:"message,omitempty"`
	Holders []string `json:"holders,omitempty" doc:"Who had the GPU when the fault began."`
}

// The kinds of fault.
const (
	FaultXid  = "xid"
	FaultSXid = "sxid"
	FaultLost = "lost"
	FaultLink = "link"
)

// XidLost is the code of a GPU that has fallen off the bus.
const XidLost = 79

// FaultEvent is one version of a fault. Times are RFC 3339.
type FaultEvent struct {
	FaultFacts
	Start string `json:"start"`
	End   string `json:"end,omitempty" doc:"Leave out while it lasts."`
}

// Fault is one version of a fault.
type Fault struct {
	FaultFacts
	ID                   string
	Start, End, Observed Time // End is NoTime while it lasts
}

// FaultBurst is the longest pause between two reports of one fault.
const FaultBurst = Minute

// Event returns f in its wire form.
func (f *Fault) Event() Event {
	return Event{Kind: KindFault, ID: f.ID, Observed: wireTime(f.Observed), Fault: &FaultEvent{f.FaultFacts, wireTime(f.Start), wireTime(f.End)}}
}

func (f *fields) fault(e Event) Fault {
	fault := Fault{FaultFacts: e.Fault.FaultFacts, ID: e.ID, Start: f.time("start", e.Fault.Start), End: f.time("end", e.Fault.End)}
	fault.Observed = max(f.time("observed", e.Observed), fault.Start, fault.End)
	f.check(fault.Node != "" && fault.Start.Known(), "a fault needs a node and a start")
	f.check(!fault.End.Known() || fault.End >= fault.Start, "end is before start")
	return fault
}

// Name says in a word or two what kind of fault it is.
func (f *FaultFacts) Name() string {
	switch {
	case f.Xid != nil:
		return fmt.Sprint("Xid ", *f.Xid)
	case f.SXid != nil:
		return fmt.Sprint("SXid ", *f.SXid)
	case f.Kind == FaultLost:
		return "Lost GPU"
	case f.Kind == FaultLink:
		return "Link down"
	}
	return f.Kind
}

// Lost reports whether the fault is that its GPU is gone.
func (f *FaultFacts) Lost() bool { return f.Kind == FaultLost || f.Xid != nil && *f.Xid == XidLost }

// On reports whether the fault is of a GPU, given by UUID or bus address.
func (f *FaultFacts) On(uuid, pci string) bool {
	return f.UUID != "" && f.UUID == uuid || f.PCI != "" && f.PCI == pci
}

// Repeats reports whether two reports on one node are of one trouble with one device.
func (f *FaultFacts) Repeats(other *FaultFacts) bool {
	same := func(a, b *int) bool { return a == b || a != nil && b != nil && *a == *b }
	trouble := f.Lost() && other.Lost() || f.Kind == other.Kind && same(f.Xid, other.Xid) && same(f.SXid, other.SXid)
	return trouble && (f.On(other.UUID, other.PCI) || f.UUID == other.UUID && f.PCI == other.PCI && f.Port == other.Port)
}

// HostKey is the form in which nodes' names are compared: monitoring often has the
// domain that a scheduler leaves out.
func HostKey(name string) string {
	if short, _, _ := strings.Cut(name, "."); strings.Trim(short, "0123456789") != "" {
		name = short
	}
	return Fold(name)
}

// settleFaults keeps the best version of each, and joins those that are reports of
// one: the kernel's log, NVML and dcgm-exporter may each tell of it.
func settleFaults(versions []Fault) (faults []Fault) {
	best := slices.Clone(versions)
	slices.SortFunc(best, func(a, b Fault) int {
		if order := cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(min(b.End, MinTime), min(a.End, MinTime)), cmp.Compare(b.Observed, a.Observed)); order != 0 {
			return order
		}
		return cmp.Compare(a.spelt(), b.spelt())
	})
	best = slices.CompactFunc(best, func(a, b Fault) bool { return a.ID == b.ID })
	slices.SortStableFunc(best, func(a, b Fault) int { return cmp.Compare(a.Start, b.Start) })

	type burst struct {
		index int
		last  Time
	}
	recent := map[string][]burst{}
	for _, f := range best {
		node := HostKey(f.Node)
		bursts := slices.DeleteFunc(recent[node], func(b burst) bool { return f.Start.Sub(b.last) > FaultBurst })
		if i := slices.IndexFunc(bursts, func(b burst) bool { return faults[b.index].Repeats(&f.FaultFacts) }); i >= 0 {
			faults[bursts[i].index].absorb(f)
			bursts[i].last = f.Start
		} else {
			bursts, faults = append(bursts, burst{len(faults), f.Start}), append(faults, f)
		}
		recent[node] = bursts
	}
	return faults
}

func (f Fault) spelt() string {
	xid, sxid := *cmp.Or(f.Xid, new(-1)), *cmp.Or(f.SXid, new(-1))
	f.Xid, f.SXid = nil, nil
	return fmt.Sprint(f, xid, sxid)
}

func (f *Fault) absorb(later Fault) {
	if f.Xid == nil && later.Xid != nil {
		f.Kind, f.Xid, f.Message = later.Kind, later.Xid, later.Message
	}
	// A report that it lasts has the advice that counts, as when a fatal error follows one that was not.
	if f.End.Known() && !later.End.Known() {
		f.Meaning, f.Action = later.Meaning, later.Action
	}
	f.UUID, f.PCI = cmp.Or(f.UUID, later.UUID), cmp.Or(f.PCI, later.PCI)
	if len(f.Holders) == 0 {
		f.Holders = later.Holders
	}
	if f.End.Known() && later.End.Known() {
		f.End = max(f.End, later.End)
	} else {
		f.End = NoTime
	}
}
