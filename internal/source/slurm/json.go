package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/text/literal"
)

type scalar = document.Scalar

// jsonJob is what we need of a job in `sacct --json`, from Slurm 21.08 on.
type jsonJob struct {
	JobID                                               scalar `json:"job_id"`
	JobState                                            scalar `json:"job_state"` // only squeue has it
	Name, Cluster, Account, User, Partition, QoS, Nodes scalar
	Association                                         struct{ Cluster, Account, User scalar }
	Array                                               struct {
		JobID  scalar `json:"job_id"`
		TaskID scalar `json:"task_id"`
	}
	Het struct {
		JobID  scalar `json:"job_id"`
		Offset scalar `json:"job_offset"`
	}
	State struct{ Current scalar }
	Time  *struct{ Submission, Eligible, Start, End, Elapsed, Suspended, Limit scalar }
	TRES  struct{ Allocated, Requested []jsonTRES }
}

type jsonTRES struct{ Type, Name, Count scalar }

// JSONReader reads the items of Slurm's JSON and YAML output.
type JSONReader struct {
	options *source.Options
	out     *source.Result
	clock   *literal.Clock
	shared  fleet.Interner
	nodes   *nodeList
}

// NewJSONReader returns a reader that adds to out.
func NewJSONReader(options *source.Options, out *source.Result) *JSONReader {
	return &JSONReader{options: options, out: out, clock: options.Clock(), nodes: newNodeList(out)}
}

// Read reads a job, a node or the envelope around them.
func (r *JSONReader) Read(item document.Item) error {
	if item.List == "nodes" || item.List == "sinfo" {
		r.out.Kind = KindScontrol + "-json"
	} else {
		r.out.Kind = KindSacctJSON
	}
	switch {
	case item.Envelope:
		r.readErrors(item)
		return nil
	case r.out.Kind != KindSacctJSON:
		return r.out.Done(item.Line, r.readNode(item))
	}
	var job jsonJob
	err := item.Decode(&job)
	if job.JobState != "" {
		return r.out.Errorf(item.Line, "this is the output of squeue or scontrol, which forget finished jobs; use: %s", Command)
	}
	if err == nil {
		err = r.readJob(&job, item.Line)
	}
	return r.out.Done(item.Line, err)
}

// Finish is called after the last item.
func (r *JSONReader) Finish() {
	if r.out.Kind == KindSacctJSON {
		r.out.CoverDump()
	} else {
		r.out.ListNodes()
	}
	warnIfNoGPUs(r.out)
}

func (r *JSONReader) readErrors(item document.Item) {
	var envelope struct {
		Errors []struct{ Description, Error scalar }
	}
	if err := item.Decode(&envelope); err != nil {
		r.out.Problem(item.Line, err.Error())
	}
	for _, e := range envelope.Errors {
		r.out.Problem(item.Line, fmt.Sprintf("Slurm reported an error, so records may be missing: %.200s", cmp.Or(e.Description, e.Error)))
	}
}

func (r *JSONReader) readJob(job *jsonJob, line int) error {
	if job.JobID == "" || job.Time == nil {
		return errors.New("the job has no job_id or no time")
	}
	a := allocation{Attempt: fleet.NewAttempt(), line: line}
	a.ID, a.Name = string(job.JobID), string(job.Name)
	if !literal.Absent([]byte(job.Nodes)) {
		a.Nodes = string(job.Nodes)
	}
	if array := job.Array; array.JobID != "0" && array.JobID != "" && array.TaskID != "" {
		a.Alias = string(array.JobID + "_" + array.TaskID)
	} else if het := job.Het; het.JobID != "0" && het.JobID != "" && het.Offset != "" {
		a.Alias = string(het.JobID + "+" + het.Offset)
	}
	a.Owner = r.shared.Owner(fleet.Owner{
		Cluster: cmp.Or(string(job.Cluster), string(job.Association.Cluster), r.options.Cluster),
		Account: string(cmp.Or(job.Account, job.Association.Account)), User: string(cmp.Or(job.User, job.Association.User)),
	})
	a.Class = r.shared.Class(fleet.Class{
		Source: fleet.SourceSlurm, Queue: string(job.Partition), Pool: string(job.Partition), QoS: string(job.QoS), State: stateName(string(job.State.Current)),
	})
	var errs [7]error
	a.Submit, errs[0] = r.time("time.submission", job.Time.Submission)
	a.Start, errs[1] = r.time("time.start", job.Time.Start)
	a.End, errs[2] = r.time("time.end", job.Time.End)
	a.Elapsed, errs[3] = jsonDuration("time.elapsed", job.Time.Elapsed, fleet.Second)
	a.suspended, errs[4] = jsonDuration("time.suspended", job.Time.Suspended, fleet.Second)
	a.Grant, errs[5] = r.grant(job.TRES.Allocated)
	a.requested, errs[6] = r.grant(job.TRES.Requested)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	a.Eligible, _ = r.time("", job.Time.Eligible) // it changes no bill
	a.neverEligible = job.Time.Eligible == "0"
	if limit, err := jsonDuration("", job.Time.Limit, fleet.Minute); err == nil {
		a.Limit = limit
	}
	return a.keep(r.out)
}

// time reads Unix seconds, of which 0 and Slurm's two "no value" marks are none.
func (r *JSONReader) time(field string, value scalar) (fleet.Time, error) {
	if value == "0" || value == "0.0" || value == "4294967294" || value == "4294967295" {
		return fleet.NoTime, nil
	}
	moment, err := r.clock.Parse([]byte(value))
	if err != nil {
		return fleet.NoTime, fmt.Errorf("%s: %w", field, err)
	}
	return moment.Early, nil
}

func jsonDuration(field string, value scalar, unit fleet.Millis) (fleet.Millis, error) {
	if value == "" {
		return fleet.NoMillis, nil
	}
	d, err := literal.Typed.Duration([]byte(value), unit)
	if err != nil {
		return fleet.NoMillis, fmt.Errorf("%s: %w", field, err)
	}
	return d, nil
}

func (r *JSONReader) grant(list []jsonTRES) (*fleet.Grant, error) {
	var resources []resource
	for _, tres := range list {
		if !strings.EqualFold(string(tres.Type), "gres") {
			continue
		}
		found, isGPU, err := newResource(string(tres.Name), string(tres.Count))
		if err != nil {
			return nil, fmt.Errorf("tres: %w", err)
		}
		if isGPU {
			resources = append(resources, found)
		}
	}
	devices, err := jobDevices(resources, true)
	return r.shared.Grant(fleet.Grant{Devices: devices}), err
}

// readNode reads an item of `scontrol show node --json` or of `sinfo --json`,
// which has grouped nodes since Slurm 23.02.
func (r *JSONReader) readNode(item document.Item) error {
	if item.List == "sinfo" {
		var group struct {
			Node      struct{ State scalar }
			Nodes     struct{ Nodes []string }
			GRES      struct{ Total scalar }
			Partition struct{ Name string }
		}
		if err := item.Decode(&group); err != nil {
			return err
		}
		return r.nodes.add(group.Nodes.Nodes, nodeFacts{
			line: item.Line, gres: string(group.GRES.Total), state: string(group.Node.State),
			partitions: []string{group.Partition.Name}, since: fleet.NoTime,
		})
	}
	var node struct {
		Name, GRES, TRES, State scalar
		Flags                   scalar `json:"state_flags"`
		Since                   scalar `json:"reason_changed_at"`
		Partitions              []string
	}
	if err := item.Decode(&node); err != nil {
		return err
	}
	since, err := r.time("reason_changed_at", node.Since)
	if err != nil {
		return err
	}
	return r.nodes.add([]string{string(node.Name)}, nodeFacts{
		line: item.Line, gres: string(node.GRES), tres: string(node.TRES), state: string(node.State + "+" + node.Flags),
		partitions: node.Partitions, since: since,
	})
}
