package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// NodeList is the nodes, those that did the most damage first. Its JSON is public.
type NodeList struct {
	From      *string         `json:"from"`
	To        *string         `json:"to"`
	Zone      string          `json:"zone"`
	Currency  *string         `json:"currency"`
	Nodes     []NodeDamage    `json:"nodes"`
	NodeCount int             `json:"node_count" doc:"Before offset and limit."`
	Damaged   int             `json:"damaged" doc:"Nodes that had a fault or slowed a job. They come first."`
	Warnings  []string        `json:"warnings"`
	Problems  []fleet.Problem `json:"problems"`
}

// Damage is what a node or a GPU did to jobs in a window.
type Damage struct {
	Faults     int      `json:"faults" doc:"Of hardware, of the driver, or of no known class."`
	OpenFaults int      `json:"open_faults" doc:"Of those, the ones that still last."`
	JobFaults  int      `json:"job_faults" doc:"Caused by users' code. They count for nothing here."`
	FaultNames []string `json:"fault_names"`
	Killed     []string `json:"jobs_killed" doc:"Or hung. At most 100 ids."`
	Slowed     []string `json:"jobs_slowed"`
	Repeats    bool     `json:"repeats" doc:"It hit jobs of different names or users, so the jobs are unlikely to be the cause."`
	Loss
	Findings []string `json:"findings" doc:"Their ids."`
}

// NodeDamage is that of a node, its GPUs included.
type NodeDamage struct {
	Node        string   `json:"node"`
	Cluster     *string  `json:"cluster"`
	Pools       []string `json:"pools"`
	Model       *string  `json:"model"`
	GPUCount    *string  `json:"gpu_count" doc:"Null if no node list has it."`
	Unavailable *string  `json:"unavailable_gpus" doc:"At the end of the window."`
	Drained     bool     `json:"drained" doc:"All of its GPUs are out of service."`
	Damage
	GPUs    []GPUDamage `json:"gpus" doc:"Those that did any."`
	Advice  *string     `json:"advice"`
	Command *string     `json:"command" doc:"What would take it out of service, if that is advised. gputally never runs it."`
}

// GPUDamage is that of one GPU.
type GPUDamage struct {
	GPU string `json:"gpu" doc:"Its UUID, bus address or index."`
	Damage
}

// culprit gathers the damage of a node or a GPU.
type culprit struct {
	name    string
	version *fleet.Node
	faults  []*fleet.Fault
	shares  []*found // each with its part of the time
	amount  *big.Int
	held    fleet.GPUTime
	gpus    map[string]*culprit
}

func culpritIn(all map[string]*culprit, key, name string) *culprit {
	if all[key] == nil {
		all[key] = &culprit{name: name, amount: new(big.Int), gpus: map[string]*culprit{}}
	}
	return all[key]
}

// ListNodes ranks hardware by the findings that are its doing. A finding that names several
// nodes or GPUs is shared evenly among them.
func ListNodes(f *fleet.Fleet, q Query) (*NodeList, error) {
	q.Usage = nil // what hardware is blamed for comes before all that activity shows
	x, all, err := runAudit(f, q, false)
	if err != nil {
		return nil, err
	}
	nodes := x.culprits(all)
	list := &NodeList{Zone: x.Zone.String(), Nodes: []NodeDamage{}, NodeCount: len(nodes), Warnings: FeedWarnings(f, x.remarks.asked, x.Zone, x.Scope), Problems: []fleet.Problem{}}
	if list.From, list.To = x.shownWindow(); x.Prices != nil {
		list.Currency = &x.Prices.Currency.Code
	}
	schedulers := schedulersOf(f)
	for i, c := range ranked(nodes) {
		if c.blameworthy() > 0 {
			list.Damaged++
		}
		if i >= q.Offset && (q.Limit == 0 || len(list.Nodes) < q.Limit) {
			list.Nodes = append(list.Nodes, x.nodeDamage(c, schedulers))
		}
	}
	return list, nil
}

func (x *audit) culprits(all []*found) map[string]*culprit {
	nodes, asked := map[string]*culprit{}, x.remarks.asked
	node := func(name string) *culprit { return culpritIn(nodes, fleet.HostKey(name), name) }
	for _, m := range x.placer.inventory.machines {
		if version := m.at(x.until); !version.Unnamed && version.Span().To > asked.From {
			node(version.Name).version = version
		}
	}
	for i := range x.fleet.Faults {
		if f := &x.fleet.Faults[i]; f.Start < asked.To && (!f.End.Known() || f.End >= asked.From) {
			c := node(f.Node)
			if c.faults = append(c.faults, f); f.UUID+f.PCI != "" {
				gpu := culpritIn(c.gpus, fleet.Fold(cmp.Or(f.UUID, f.PCI)), cmp.Or(f.UUID, f.PCI))
				gpu.faults = append(gpu.faults, f)
			}
		}
	}
	for _, f := range all {
		if f.Cause == causeJob || f.Kind != KindFault && f.Kind != fleet.CauseStraggler {
			continue
		}
		for _, name := range f.Nodes {
			node(name).take(x, f, len(f.Nodes))
		}
		for i := 0; i < len(f.GPUs) && len(f.Nodes) == 1; i++ {
			culpritIn(node(f.Nodes[0]).gpus, fleet.Fold(f.GPUs[i]), f.GPUs[i]).take(x, f, len(f.GPUs))
		}
	}
	return nodes
}

func (c *culprit) take(x *audit, f *found, among int) {
	share, part := *f, fleet.Fraction{Num: 1, Den: int64(among)}
	if among > 1 && x.Prices != nil {
		share.amount = new(big.Int).Quo(f.amount, big.NewInt(part.Den))
		share.rounded = x.Prices.Currency.Round(share.amount, x.denominator)
	}
	share.held, share.bill.unpriced = f.held.Times(part), f.bill.unpriced.Times(part)
	c.shares, c.held = append(c.shares, &share), c.held.Plus(share.held)
	c.amount.Add(c.amount, share.amount)
}

func (c *culprit) blameworthy() (count int) {
	for _, f := range c.faults {
		if f.Class != device.Application {
			count++
		}
	}
	return count + len(c.shares)
}

func ranked(all map[string]*culprit) []*culprit {
	return slices.SortedFunc(maps.Values(all), func(a, b *culprit) int {
		return cmp.Or(b.amount.Cmp(a.amount), b.held.Compare(a.held), b.blameworthy()-a.blameworthy(), cmp.Compare(a.name, b.name))
	})
}

func (x *audit) damage(c *culprit) Damage {
	d := Damage{Loss: x.lossOf(c.shares...), FaultNames: []string{}, Killed: []string{}, Slowed: []string{}, Findings: []string{}}
	add := func(list *[]string, item string) {
		if len(*list) < 100 && !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
	for _, f := range c.faults {
		if f.Class == device.Application {
			d.JobFaults++
			continue
		}
		if d.Faults++; !f.End.Known() {
			d.OpenFaults++
		}
		add(&d.FaultNames, f.Name())
	}
	workloads := map[[2]string]bool{}
	for _, f := range c.shares {
		id, workload := "run "+*cmp.Or(f.Run, new("")), [2]string{}
		if len(f.attempts) > 0 {
			a := fleet.Current(f.attempts)
			id, workload = a.Job(), [2]string{a.User, cmp.Or(a.JobName(), a.Job())}
		}
		workloads[cmp.Or(workload, [2]string{id})] = true
		if add(&d.Findings, f.ID); f.Kind == KindFault {
			add(&d.Killed, id)
		} else {
			add(&d.Slowed, id)
		}
	}
	d.Repeats = len(workloads) > 1
	return d
}

func (x *audit) nodeDamage(c *culprit, schedulers map[string]string) NodeDamage {
	n := NodeDamage{Node: c.name, Pools: []string{}, Damage: x.damage(c), GPUs: []GPUDamage{}}
	cluster := x.fleet.ClusterOf("")
	if v := c.version; v != nil {
		cluster, n.Pools, n.Model, n.GPUCount = x.fleet.ClusterOf(v.Cluster), append(n.Pools, v.Pools...), orNull(onlyModel(v)), new(v.GPUs().String())
		n.Unavailable = new(min(v.Unavailable, v.GPUs()).String())
		n.Drained = v.GPUs() > 0 && v.Unavailable >= v.GPUs()
	}
	n.Cluster = orNull(cluster)
	for _, gpu := range ranked(c.gpus) {
		if gpu.blameworthy() > 0 {
			n.GPUs = append(n.GPUs, GPUDamage{gpu.name, x.damage(gpu)})
		}
	}
	var worst *fleet.Fault
	for _, f := range c.faults {
		if f.Class != device.Application && !device.Harmless(&f.FaultFacts) && (worst == nil || worst.End.Known() || !f.End.Known()) {
			worst = f
		}
	}
	var reason string
	switch {
	case n.Repeats && len(n.Slowed) > max(1, len(n.Killed)):
		reason = "slowed " + words.Count(len(n.Slowed), "job")
		n.Advice = new("It " + reason + ", of different names or users. Drain it, and check its cooling, power limits and links.")
	case worst != nil:
		reason, n.Advice = worst.Name(), new(strings.TrimSpace(worst.Name()+". "+worst.Action))
	case len(n.Killed) > 0:
		reason, n.Advice = "failed under "+words.Count(len(n.Killed), "job"), new("Look in its logs for why it stopped answering.")
	case len(n.Slowed) > 0:
		reason, n.Advice = "slowed a job", new("It slowed only one workload, which may be the cause itself. Drain it if another job is slow here.")
	}
	switch {
	case reason == "":
	case n.Drained:
		n.Advice = new("It is out of service already (" + reason + "). Have it checked before it takes jobs again.")
	default:
		n.Command = drainCommand(cmp.Or(schedulers[cluster], schedulers[""]), c.name, reason)
	}
	return n
}

const kubernetes = "kubernetes"

// schedulersOf gives that of each cluster, and under "" any.
func schedulersOf(f *fleet.Fleet) map[string]string {
	schedulers := map[string]string{}
	var last *fleet.Class
	for attempts := range f.Jobs() {
		if a := attempts[0]; a.Class != last {
			last = a.Class
			name := map[fleet.Source]string{fleet.SourceSlurm: "slurm", fleet.SourcePodList: kubernetes, fleet.SourceKubernetes: kubernetes, fleet.SourceStateMetrics: kubernetes}[a.Source]
			cluster := f.ClusterOf(a.Cluster)
			schedulers[cluster], schedulers[""] = max(schedulers[cluster], name), max(schedulers[""], name)
		}
	}
	for _, feed := range f.Feeds {
		schedulers[feed.Cluster] = feed.Scheduler
	}
	return schedulers
}

var (
	hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	notPlain = regexp.MustCompile(`[^A-Za-z0-9 ]`)
)

// drainCommand is pasted into shells, so there is none for a name that one would read as more.
// With no known scheduler, it offers both.
func drainCommand(scheduler, node, reason string) *string {
	slurm := fmt.Sprintf("scontrol update NodeName=%s State=DRAIN Reason='gputally: %s'", node, notPlain.ReplaceAllString(reason, ""))
	switch cordon := "kubectl cordon " + node; {
	case !hostName.MatchString(node):
		return nil
	case scheduler == kubernetes:
		return &cordon
	case scheduler == "slurm":
		return &slurm
	default:
		return new(slurm + "  # or: " + cordon)
	}
}
