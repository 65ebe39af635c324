package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Add checks e and appends the record that it describes.
func (r *Records) Add(e Event, shared *Interner) error {
	objects := map[string]bool{
		KindJob: e.Job != nil, KindNode: e.Node != nil, KindFault: e.Fault != nil, KindPoint: e.Point != nil,
		KindQueue: e.Queue != nil, KindPool: e.Pool != nil, KindFeed: e.Feed != nil, KindVerdict: e.Verdict != nil, KindLosses: e.Losses != nil,
		KindOutage: e.Outage != nil, KindCoverage: e.Coverage != nil,
	}
	fits := objects[e.Kind] && e.Import == nil
	for kind, present := range objects {
		fits = fits && present == (kind == e.Kind)
	}
	var f fields
	switch {
	case e.ID == "":
		return errors.New("id is missing")
	case !fits:
		return fmt.Errorf(`kind must be "job", "node", "fault", "point", "queue", "pool", "feed", "verdict", "losses", "outage" or "coverage", with the one object of that name, not %.30q`, e.Kind)
	case e.Job != nil:
		keep(&r.Attempts, f.attempt(e, shared), &f)
	case e.Node != nil:
		keep(&r.Nodes, f.node(e), &f)
	case e.Fault != nil:
		keep(&r.Faults, f.fault(e), &f)
	case e.Point != nil:
		keep(&r.Marks, f.mark(e), &f)
	case e.Queue != nil:
		keep(&r.Queues, f.queue(e), &f)
	case e.Pool != nil:
		keep(&r.PoolChanges, f.poolChange(e), &f)
	case e.Verdict != nil:
		keep(&r.Verdicts, f.verdict(e), &f)
	case e.Losses != nil:
		keep(&r.Losses, f.losses(e), &f)
	case e.Outage != nil:
		keep(&r.Outages, f.outage(e), &f)
	case e.Coverage != nil:
		keep(&r.Coverage, f.coverage(e), &f)
	default:
		keep(&r.Feeds, f.feed(e), &f)
	}
	return f.err
}

func keep[T any](list *[]T, record T, f *fields) {
	if f.err == nil {
		*list = append(*list, record)
	}
}

// fields converts the fields of an event and keeps the first error.
type fields struct{ err error }

func (f *fields) check(ok bool, message string) {
	if !ok && f.err == nil {
		f.err = errors.New(message)
	}
}

func (f *fields) attempt(e Event, shared *Interner) *Attempt {
	job := e.Job
	grant := Grant{Devices: f.devices(job.GPUs), Unpriced: job.Unpriced, SharedClaim: job.SharedClaim}
	if claim := job.Claim; claim != nil {
		grant.Claim = Claim{
			TFLOPSRequest: f.number("tflops_request", claim.TFLOPSRequest, 6, 0, math.MaxInt64),
			TFLOPSLimit:   f.number("tflops_limit", claim.TFLOPSLimit, 6, 0, math.MaxInt64),
			VRAMRequest:   f.number("vram_bytes_request", claim.VRAMRequest, 0, 0, math.MaxInt64),
			VRAMLimit:     f.number("vram_bytes_limit", claim.VRAMLimit, 0, 0, math.MaxInt64),
		}
	}
	a := &Attempt{
		Owner: shared.Owner(Owner{Cluster: e.Cluster, Account: job.Account, User: job.User, Namespace: job.Namespace, Labels: job.Labels}),
		Class: shared.Class(Class{Source: cmp.Or(Source(job.Source), SourceOther), Queue: job.Queue, Pool: job.Pool, QoS: job.QoS, State: job.State}),
		Grant: shared.Grant(grant), Course: f.course(job.Course),
		ID: e.ID, Alias: job.Alias, Name: job.Name, Nodes: job.Nodes,
		Submit: f.time("submit", job.Submit), Eligible: f.time("eligible", job.Eligible), Start: f.time("start", job.Start),
		Running: f.time("running", job.Running), End: f.time("end", job.End),
		Elapsed: Millis(f.number("elapsed_seconds", job.Elapsed, 3, int64(NoMillis), int64(MaxMillis))),
		Limit:   Millis(f.number("limit_seconds", job.Limit, 3, int64(NoMillis), int64(MaxMillis))),
	}
	if job.Starting {
		a.Running = Forever
	}
	if a.Observed = f.time("observed", e.Observed); !a.Observed.Known() {
		a.Observed = a.Latest()
	}
	if job.Status != "" {
		status := slices.Index(statusNames, job.Status)
		f.check(status >= 0, "status must be open, estimated or final")
		a.Status = Status(max(status, 0))
	} else if a.End.Known() {
		a.Status = Final
	}
	if f.err == nil {
		f.err = a.Check()
	}
	return a
}

// Check says why a cannot be a true record, if so.
func (a *Attempt) Check() error {
	switch {
	case a.Elapsed == NoMillis && a.End.Known() && a.End < a.Start:
		return fmt.Errorf("it ends (%s) before it starts (%s)", wireTime(a.End), wireTime(a.Start))
	case a.Status != Open && a.OpenEnded():
		return errors.New("it is over, but has neither an end nor an elapsed time")
	case a.Elapsed > 0 && !a.Start.Known():
		return errors.New("it has an elapsed time but no start")
	case a.Start.Known() && a.Held().To > MaxTime:
		return errors.New("it lasts beyond the year 2200")
	}
	return nil
}

func (f *fields) node(e Event) Node {
	node := e.Node
	n := Node{
		Cluster: e.Cluster, Name: e.ID, Unnamed: node.Unnamed, Pools: node.Pools,
		Devices: f.devices(node.GPUs), Slices: node.Slices, Unit: node.Unit,
		From: f.time("from", node.From), To: f.time("to", node.To),
		Unavailable:      Share(f.number("unavailable_gpus", node.Unavailable, 6, 0, int64(MaxShare))),
		UnavailableSince: f.time("unavailable_since", node.UnavailableSince),
		Estimated:        node.Estimated, VRAM: node.VRAM, Memory: node.Memory, Disk: node.Disk,
		Cards:    Share(f.number("cards", node.Cards, 6, 0, int64(MaxShare))),
		Replicas: node.Replicas, PoweredDown: node.PoweredDown, Listed: node.Listed,
	}
	if n.Observed = f.time("observed", e.Observed); !n.Observed.Known() {
		n.Observed = max(n.From, n.To, n.UnavailableSince)
	}
	f.check(!n.To.Known() || n.To >= n.From, "to is before from")
	for _, count := range n.Slices {
		f.check(count > 0 && count <= int64(MaxShare/OneGPU), "slices must count from 1 to 1,000,000")
	}
	for _, count := range n.Replicas {
		f.check(count > 0 && count <= int64(MaxShare/OneGPU), "replicas must count from 1 to 1,000,000")
	}
	return n
}

func (f *fields) devices(events []DeviceEvent) []Device {
	var devices []Device
	for _, event := range events {
		f.check(event.Count != "", "gpus: count is missing")
		count := Share(f.number("gpus: count", event.Count, 6, 0, int64(MaxShare)))
		if count > 0 {
			devices = append(devices, Device{event.Model, event.Slice, count})
		}
	}
	if f.err == nil {
		f.err = CheckDevices(devices)
	}
	SortDevices(devices)
	return devices
}

func (f *fields) time(name, text string) Time {
	if text == "" {
		return NoTime
	}
	t, err := time.Parse(time.RFC3339Nano, text)
	if err != nil || !At(t).InRange() {
		f.check(false, fmt.Sprintf("%s: %.40q is not an RFC 3339 time between 1970 and 2200, such as 2026-11-01T09:30:00Z", name, text))
		return NoTime
	}
	return At(t)
}

func (f *fields) number(name, text string, places int, absent, limit int64) int64 {
	if text == "" {
		return absent
	}
	n, err := ParseFixed(text, places)
	if err == nil && n > limit {
		err = fmt.Errorf("%q is more than %s", text, formatFixed(limit, places))
	}
	if err != nil {
		f.check(false, name+": "+err.Error())
		return absent
	}
	return n
}
