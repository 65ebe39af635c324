package activity

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Owners finds the job attempt that a holder on a node was at a time. A pod's name
// is used again, so only the time tells which UID it stood for.
type Owners struct {
	byName map[string][]*fleet.Attempt
	hosts  map[string][]string // by host list
	// cachedHosts counts those, since a short list can stand for very many.
	cachedHosts int
}

// NewOwners knows the attempts that may have run during span.
func NewOwners(records *fleet.Fleet, span fleet.Span) *Owners {
	o := &Owners{byName: map[string][]*fleet.Attempt{}, hosts: map[string][]string{}}
	for attempts := range records.Jobs() {
		for _, a := range attempts {
			if !a.Start.Known() || tenure(a).Clip(span).Empty() {
				continue
			}
			if o.byName[a.ID] = append(o.byName[a.ID], a); a.Alias != "" {
				o.byName[a.Alias] = append(o.byName[a.Alias], a)
			}
		}
	}
	for _, attempts := range o.byName {
		slices.SortFunc(attempts, func(a, b *fleet.Attempt) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID)) })
	}
	return o
}

// tenure lets an attempt that was running when it was last seen run on.
func tenure(a *fleet.Attempt) fleet.Span {
	if a.Status == fleet.Open {
		return fleet.Span{From: a.Start, To: fleet.Forever}
	}
	return fleet.Span{From: a.Start, To: max(a.Held().To, a.End)}
}

// schedulersName is what a scheduler's records call a holder; "" for what is not theirs.
func schedulersName(h device.Holder) string {
	if h.Pod != nil {
		return h.String()
	}
	return *cmp.Or(h.PodUID, h.Job, new(""))
}

// HolderName is what the record of a holder's job, or of its processes, calls it.
func HolderName(label string) (name string, bySchedulers bool) {
	h := device.ParseHolder(label)
	name = schedulersName(h)
	return cmp.Or(name, h.String()), name != ""
}

// Split yields the pieces of span, each with its attempt or nil.
func (o *Owners) Split(node, holder string, span fleet.Span, yield func(fleet.Span, *fleet.Attempt)) {
	var attempts []*fleet.Attempt
	for _, a := range slices.Concat(o.byName[schedulersName(device.ParseHolder(holder))], o.byName[processID(node, holder)]) {
		if o.ranOn(a, node) {
			attempts = append(attempts, a)
		}
	}
	for i, a := range attempts {
		held := tenure(a)
		if i+1 < len(attempts) {
			held.To = min(held.To, attempts[i+1].Start)
		}
		if held = held.Clip(span); held.Empty() {
			continue
		} else if held.From > span.From {
			yield(fleet.Span{From: span.From, To: held.From}, nil)
		}
		yield(held, a)
		span.From = held.To
	}
	if !span.Empty() {
		yield(span, nil)
	}
}

func (o *Owners) ranOn(a *fleet.Attempt, node string) bool {
	hosts, known := o.hosts[a.Nodes]
	if !known {
		hosts = HostKeys(a.Nodes)
		const maxCachedHosts = 1 << 20
		o.cachedHosts += len(hosts)
		if o.cachedHosts > maxCachedHosts {
			clear(o.hosts)
			o.cachedHosts = len(hosts)
		}
		o.hosts[a.Nodes] = hosts
	}
	return len(hosts) == 0 || slices.Contains(hosts, fleet.HostKey(node))
}

// HostKeys spells out a host list, each name as a fleet.HostKey.
func HostKeys(list string) []string {
	hosts, err := fleet.ExpandHosts(list)
	if err != nil {
		hosts = []string{list}
	}
	for i, host := range hosts {
		hosts[i] = fleet.HostKey(host)
	}
	return hosts
}

// Tenant is a holder, and the job that it is. Its JSON is public.
type Tenant struct {
	Name    string  `json:"name" doc:"As the node knows it: NAMESPACE/POD, job ID, container ID, user NAME or unidentified."`
	Job     *string `json:"job" doc:"Null until the server has a record of it."`
	RawID   *string `json:"raw_id" doc:"The scheduler's own id: for a pod, its UID."`
	Account *string `json:"account"`
	User    *string `json:"user"`
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func tenantOf(label string, a *fleet.Attempt) Tenant {
	parsed := device.ParseHolder(label)
	h := Tenant{Name: parsed.String(), Account: orNull(accountOf(parsed)), User: parsed.User}
	if a != nil {
		h.Job, h.RawID, h.Account, h.User = new(a.Job()), &a.ID, orNull(a.Account), cmp.Or(orNull(a.User), h.User)
	} else if parsed.Job != nil {
		h.Account = nil // only Slurm knows it
	}
	return h
}

func accountOf(h device.Holder) string { return *cmp.Or(h.Namespace, h.User, new("")) }

// At resolves a holder at an instant.
func (o *Owners) At(node, label string, at fleet.Time) (h Tenant, attempt *fleet.Attempt) {
	o.Split(node, label, fleet.Span{From: at, To: at + 1}, func(_ fleet.Span, a *fleet.Attempt) { attempt = a })
	return tenantOf(label, attempt), attempt
}
