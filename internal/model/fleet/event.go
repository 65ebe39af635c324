package fleet

import (
	"cmp"
	"slices"
	"time"
)

// Event is one version of a record in the form in which it is sent and stored.
// Its JSON is public: add to it, and never rename.
type Event struct {
	Kind     string         `json:"kind" enum:"job,node,fault,point,queue,pool,feed,verdict,losses,outage,coverage"`
	Cluster  string         `json:"cluster,omitempty" doc:"Leave out if there is only one."`
	ID       string         `json:"id" doc:"The scheduler's own id of the job; the name of the node, the queue, the run or the feed's cluster; or any that is the fault's or the pool event's alone."`
	Observed string         `json:"observed,omitempty" doc:"When this version was true (RFC 3339). Default: the latest time it mentions. Give a later one to correct an earlier version, but none in the future."`
	Job      *JobEvent      `json:"job,omitempty"`
	Node     *NodeEvent     `json:"node,omitempty"`
	Fault    *FaultEvent    `json:"fault,omitempty"`
	Point    *PointEvent    `json:"point,omitempty"`
	Queue    *QueueEvent    `json:"queue,omitempty"`
	Pool     *PoolEvent     `json:"pool,omitempty"`
	Feed     *FeedEvent     `json:"feed,omitempty"`
	Verdict  *VerdictEvent  `json:"verdict,omitempty"`
	Losses   *LossesEvent   `json:"losses,omitempty"`
	Outage   *OutageEvent   `json:"outage,omitempty"`
	Coverage *CoverageEvent `json:"coverage,omitempty"`
	// Import is a server's own record of an imported file. It is neither posted nor listed.
	Import *ImportEvent `json:"import,omitempty" hidden:"true"`

	// These two are filled in only when the log is listed, and are ignored when an event is posted.
	Sender   string `json:"sender,omitempty" doc:"Who sent it, as the server knew them. It is ignored in a request."`
	Received string `json:"received,omitempty" doc:"When the server got it (RFC 3339). It is ignored in a request."`
}

// The kinds of Event.
const (
	KindJob      = "job"
	KindNode     = "node"
	KindFault    = "fault"
	KindPoint    = "point"
	KindQueue    = "queue"
	KindPool     = "pool"
	KindFeed     = "feed"
	KindVerdict  = "verdict"
	KindLosses   = "losses"
	KindOutage   = "outage"
	KindCoverage = "coverage"
	KindImport   = "import"
)

// JobEvent describes one attempt of a job. Times are RFC 3339.
type JobEvent struct {
	Status      string            `json:"status,omitempty" enum:"open,estimated,final" doc:"Default: final if there is an end, else open."`
	Source      string            `json:"source,omitempty" doc:"Set by gputally's own readers."`
	Alias       string            `json:"alias,omitempty" doc:"The id that people use, where it differs."`
	Name        string            `json:"name,omitempty"`
	Account     string            `json:"account,omitempty"`
	User        string            `json:"user,omitempty"`
	Namespace   string            `json:"namespace,omitempty"`
	Queue       string            `json:"queue,omitempty"`
	Pool        string            `json:"pool,omitempty"`
	QoS         string            `json:"qos,omitempty"`
	State       string            `json:"state,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Nodes       string            `json:"nodes,omitempty" doc:"A host list such as gpu[01-04]."`
	GPUs        []DeviceEvent     `json:"gpus,omitempty" doc:"What the attempt held on all its nodes together."`
	Claim       *ClaimEvent       `json:"claim,omitempty"`
	Submit      string            `json:"submit,omitempty"`
	Eligible    string            `json:"eligible,omitempty" doc:"When its dependencies and holds let it start. Default: submit."`
	Start       string            `json:"start,omitempty" doc:"When the GPUs were handed over. Leave out while the job is queued."`
	Running     string            `json:"running,omitempty" doc:"When its containers ran."`
	Starting    bool              `json:"starting,omitempty" doc:"Its containers have not run."`
	End         string            `json:"end,omitempty"`
	Elapsed     string            `json:"elapsed_seconds,omitempty" doc:"The time to bill, where it is not end - start."`
	Limit       string            `json:"limit_seconds,omitempty"`
	Unpriced    string            `json:"unpriced,omitempty" doc:"Why no price may be applied."`
	SharedClaim string            `json:"shared_claim,omitempty" doc:"Attempts that name the same claim hold the same GPUs, and the first to start pays until it ends."`
	Course      *CourseEvent      `json:"course,omitempty"`
}

// DeviceEvent is a Device.
type DeviceEvent struct {
	Model string `json:"model,omitempty"`
	Slice string `json:"slice,omitempty" doc:"A MIG profile such as 1g.5gb, a part such as 25% or 6144mib, or shard, mps or shared."`
	Count string `json:"count" doc:"A decimal: 0.25 is a quarter of a GPU."`
}

// ClaimEvent is a Claim, in decimals.
type ClaimEvent struct {
	TFLOPSRequest string `json:"tflops_request,omitempty"`
	TFLOPSLimit   string `json:"tflops_limit,omitempty"`
	VRAMRequest   string `json:"vram_bytes_request,omitempty"`
	VRAMLimit     string `json:"vram_bytes_limit,omitempty"`
}

// NodeEvent describes a node from an instant on. Times are RFC 3339.
type NodeEvent struct {
	Unnamed          bool             `json:"unnamed,omitempty" doc:"The id is made up, so no job names it."`
	Pools            []string         `json:"pools,omitempty"`
	GPUs             []DeviceEvent    `json:"gpus,omitempty"`
	Slices           map[string]int64 `json:"slices,omitempty" doc:"How many shard, mps or shared slices the whole node has."`
	Cards            string           `json:"cards,omitempty" doc:"How many physical GPUs there are, if gpus lists MIG slices as models, as Slurm does."`
	Replicas         map[string]int64 `json:"replicas,omitempty" doc:"How many holders share one slice of each MIG profile."`
	PoweredDown      bool             `json:"powered_down,omitempty" doc:"It is no capacity, except while a job runs on it."`
	Listed           bool             `json:"listed,omitempty" doc:"It is how a list showed the node when it was observed, and does not replace what earlier lists showed."`
	Unit             string           `json:"unit,omitempty" doc:"The slice that a request for one GPU gets on this node."`
	From             string           `json:"from,omitempty" doc:"A version with a later from ends this one. Default: always."`
	To               string           `json:"to,omitempty"`
	Unavailable      string           `json:"unavailable_gpus,omitempty"`
	UnavailableSince string           `json:"unavailable_since,omitempty"`
	Estimated        bool             `json:"estimated,omitempty" doc:"From or to had to be inferred."`
	VRAM             int64            `json:"gpu_memory_bytes,omitempty" minimum:"0" doc:"Of one GPU."`
	Memory           int64            `json:"memory_bytes,omitempty" minimum:"0"`
	Disk             int64            `json:"disk_bytes,omitempty" minimum:"0"`
}

var statusNames = []string{Open: "open", Estimated: "estimated", Final: "final"}

func (s Status) String() string { return statusNames[s] }

// Event returns a in its wire form.
func (a *Attempt) Event() Event {
	job := &JobEvent{
		Status: a.Status.String(), Source: string(a.Source), Alias: a.Alias, Name: a.Name,
		Account: a.Account, User: a.User, Namespace: a.Namespace, Queue: a.Queue, Pool: a.Pool,
		QoS: a.QoS, State: a.State, Labels: a.Labels, Nodes: a.Nodes, GPUs: DeviceEvents(a.Devices),
		Submit: wireTime(a.Submit), Start: wireTime(a.Start), End: wireTime(a.End),
		Running: wireTime(a.Running), Starting: a.Running == Forever,
		Elapsed: wireSeconds(a.Elapsed), Limit: wireSeconds(a.Limit), Unpriced: a.Unpriced, Course: a.Course.event(),
		Eligible: wireTime(a.Eligible), SharedClaim: a.SharedClaim,
	}
	if claim := a.Claim; claim != (Claim{}) {
		job.Claim = &ClaimEvent{
			formatFixed(claim.TFLOPSRequest, 6), formatFixed(claim.TFLOPSLimit, 6),
			formatFixed(claim.VRAMRequest, 0), formatFixed(claim.VRAMLimit, 0),
		}
	}
	return Event{Kind: KindJob, Cluster: a.Cluster, ID: a.ID, Observed: wireTime(a.Observed), Job: job}
}

// Event returns n in its wire form.
func (n *Node) Event() Event {
	node := &NodeEvent{
		Unnamed: n.Unnamed, Pools: n.Pools, GPUs: DeviceEvents(n.Devices), Slices: n.Slices, Unit: n.Unit,
		From: wireTime(n.From), To: wireTime(n.To), UnavailableSince: wireTime(n.UnavailableSince),
		Estimated: n.Estimated, VRAM: n.VRAM, Memory: n.Memory, Disk: n.Disk,
		Replicas: n.Replicas, PoweredDown: n.PoweredDown, Listed: n.Listed,
	}
	if n.Cards > 0 {
		node.Cards = n.Cards.String()
	}
	if n.Unavailable > 0 {
		node.Unavailable = n.Unavailable.String()
	}
	return Event{Kind: KindNode, Cluster: n.Cluster, ID: n.Name, Observed: wireTime(n.Observed), Node: node}
}

// Events yields every record of r in its wire form, but for the feeds.
func (r Records) Events(yield func(Event) bool) {
	for _, a := range r.Attempts {
		if !yield(a.Event()) {
			return
		}
	}
	_ = yieldAll(r.Nodes, (*Node).Event, yield) && yieldAll(r.Faults, (*Fault).Event, yield) && yieldAll(r.Marks, (*Mark).Event, yield) &&
		yieldAll(r.Queues, (*Queue).Event, yield) && yieldAll(r.PoolChanges, (*PoolChange).Event, yield) && yieldAll(r.Verdicts, (*Verdict).Event, yield) &&
		yieldAll(r.Losses, (*Losses).Event, yield) && yieldAll(r.Outages, (*Outage).Event, yield) && yieldAll(r.Coverage, (*Coverage).Event, yield)
}

func yieldAll[T any](records []T, event func(*T) Event, yield func(Event) bool) bool {
	for i := range records {
		if !yield(event(&records[i])) {
			return false
		}
	}
	return true
}

// DeviceEvents returns devices in their wire form.
func DeviceEvents(devices []Device) []DeviceEvent {
	events := make([]DeviceEvent, len(devices))
	for i, device := range devices {
		events[i] = DeviceEvent{device.Model, device.Slice, device.Count.String()}
	}
	return events
}

// SortDevices puts devices in the one order that makes equal grants equal.
func SortDevices(devices []Device) {
	slices.SortFunc(devices, func(a, b Device) int {
		return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Slice, b.Slice), cmp.Compare(a.Count, b.Count))
	})
}

func wireTime(t Time) string {
	if !t.Known() || t == Forever {
		return ""
	}
	return t.Format(time.UTC)
}

func wireSeconds(d Millis) string {
	if d == NoMillis {
		return ""
	}
	return d.Seconds()
}
