package sheet

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

type jobParser struct {
	*jobColumns
	out     *source.Result
	times   table.Times
	numbers literal.Numbers
	tagger  *table.Tagger
	grants  map[string]*fleet.Grant
	key     []byte
}

func newJobParser(c *jobColumns, habits *table.Habits, out *source.Result) *jobParser {
	clock := habits.Clock()
	clock.Unit = unitInName(c.Names[max(c.start, c.end)])
	return &jobParser{
		jobColumns: c, out: out, numbers: clock.Numbers, grants: map[string]*fleet.Grant{},
		times:  table.Times{Columns: c.Columns, Clock: clock, Submit: c.submit, Start: c.start, End: c.end},
		tagger: c.NewTagger(fleet.SourceOther, func(state string) string { return state }),
	}
}

func (p *jobParser) parse(row *table.Row) error {
	a := fleet.NewAttempt()
	a.Owner, a.Class = p.tagger.Owner(row), p.tagger.Class(row)
	var err error
	if a.Grant, err = p.grant(row); err != nil {
		return err
	}
	if err := p.readTimes(row, &a); err != nil {
		return err
	}
	if a.ID, err = p.identify(row, &a); err != nil {
		return err
	}
	if isOneOf(a.State, active) && a.End > p.out.Horizon {
		a.End, a.Status = fleet.NoTime, fleet.Open // it is the scheduler's guess
	}
	if err := cmp.Or(a.Check(), a.CheckPast(p.out.Horizon)); err != nil && len(a.Devices) > 0 {
		return err
	}
	p.out.MentionAll(&a)
	if len(a.Devices) == 0 {
		if literal.Absent(row.Cell(p.gpus)) && literal.Absent(row.Cell(p.milli)) && literal.Absent(row.Cell(p.percent)) && a.Start.Known() {
			p.out.Remark(row.Line, "the bill may be low: jobs have no GPU count, and are not billed")
		}
		p.out.Skip(source.NoGPUs)
		return nil
	}
	if !a.Start.Known() && !isOneOf(a.State, neverRan) {
		p.out.Remark(row.Line, "jobs with GPUs have no start time, and are taken as never started")
	}
	if a.Name = p.out.Text(row.Cell(p.name)); !literal.Absent(row.Cell(p.node)) {
		a.Nodes = p.out.Text(row.Cell(p.node))
	}
	if limit := row.Cell(p.limit); bytes.Count(limit, []byte(":")) == 2 {
		if d, ok := literal.SlurmDuration(limit); ok {
			a.Limit = d
		}
	}
	p.out.Keep(&a)
	return nil
}

var (
	active   = strings.Fields("running pending queued waiting suspended active started scheduled")
	finished = strings.Fields("completed complete succeeded success failed cancelled canceled killed timeout terminated finished done")
	neverRan = strings.Fields("pending queued waiting held cancelled canceled")
)

func isOneOf(state string, states []string) bool {
	return slices.ContainsFunc(states, func(s string) bool { return strings.EqualFold(s, state) })
}

func (p *jobParser) identify(row *table.Row, a *fleet.Attempt) (string, error) {
	if p.id < 0 {
		hash := sha256.New()
		for column := range p.Names {
			fmt.Fprintf(hash, "%q", literal.Text(row.Cell(column)))
		}
		return fmt.Sprintf("row-%x", hash.Sum(nil)[:8]), nil
	}
	id := p.out.Text(row.Cell(p.id))
	if id == "" {
		return "", p.Blame(p.id, errors.New("the job has no id"))
	}
	if p.idWithinNamespace && a.Namespace != "" {
		return a.Namespace + "/" + id, nil
	}
	return id, nil
}

func (p *jobParser) readTimes(row *table.Row, a *fleet.Attempt) error {
	duration := fleet.NoMillis
	if cell := row.Cell(p.duration); !literal.Absent(cell) {
		var err error
		if duration, err = p.numbers.Duration(cell, p.unit); err != nil {
			return p.Blame(p.duration, err)
		}
	}
	if err := p.times.Read(row, a, duration, p.out); err != nil {
		return err
	}
	if row.MayBeCut(p.start) && a.Start.Known() && a.Start < a.Submit || row.MayBeCut(p.end) && a.End.Known() && a.End < a.Start {
		return table.ErrCutOff
	}
	if p.start < 0 && a.End.Known() && duration != fleet.NoMillis {
		if a.Start = a.End.Add(-duration); !a.Start.InRange() {
			return p.Blame(p.duration, errors.New("the job would have started before 1970"))
		}
	}
	if a.Start.Known() && duration != fleet.NoMillis {
		p.setElapsed(row, a, duration)
	}
	if a.End.Known() || isOneOf(a.State, finished) || a.Elapsed != fleet.NoMillis && !isOneOf(a.State, active) {
		a.Status = fleet.Final
	}
	return nil
}

func (p *jobParser) setElapsed(row *table.Row, a *fleet.Attempt, duration fleet.Millis) {
	if p.durationFirst || !a.End.Known() {
		a.Elapsed = duration
	}
	if gap := a.End.Sub(a.Start) - duration; !a.End.Known() || gap >= -fleet.Second && gap <= fleet.Second {
		return
	}
	if name := p.Names[p.duration]; p.durationFirst {
		p.out.Remark(row.Line, name+" differs from end - start; "+name+" is billed")
	} else {
		p.out.Remark(row.Line, name+" differs from end - start, which is billed; to bill it instead, add --map duration="+name)
	}
}

func (p *jobParser) grant(row *table.Row) (*fleet.Grant, error) {
	p.key = p.key[:0]
	for _, column := range [...]int{p.gpus, p.milli, p.percent, p.workers, p.model, p.claim[0], p.claim[1], p.claim[2], p.claim[3]} {
		p.key = append(append(p.key, row.Cell(column)...), 0xff)
	}
	if grant := p.grants[string(p.key)]; grant != nil {
		return grant, nil
	}
	devices, err := readDevices(p.Columns, p.numbers, row, p.gpus, p.model)
	if err == nil {
		devices, err = p.scale(row, devices)
	}
	if err != nil {
		return nil, err
	}
	var claim [4]int64
	for i, scale := range [...]int64{1_000_000, 1_000_000, 1, 1} {
		if cell := row.Cell(p.claim[i]); !literal.Absent(cell) {
			if claim[i], err = p.numbers.Scaled(cell, scale); err != nil {
				return nil, p.Blame(p.claim[i], err)
			}
		}
	}
	p.grants[string(p.key)] = p.Grant(fleet.Grant{
		Devices: devices,
		Claim:   fleet.Claim{TFLOPSRequest: claim[0], TFLOPSLimit: claim[1], VRAMRequest: claim[2], VRAMLimit: claim[3]},
	})
	return p.grants[string(p.key)], nil
}

// scale applies the columns that multiply a row's GPUs. Without a count, a
// thousandth or a percentage is of one GPU.
func (p *jobParser) scale(row *table.Row, devices []fleet.Device) ([]fleet.Device, error) {
	if p.gpus < 0 && (!literal.Absent(row.Cell(p.milli)) || !literal.Absent(row.Cell(p.percent))) {
		devices = []fleet.Device{{Model: modelIn(row, p.model), Count: fleet.OneGPU}}
	}
	for _, factor := range [...]struct {
		column  int
		numbers literal.Numbers
		whole   int64
	}{{p.milli, literal.Counts, 1000}, {p.percent, p.numbers, 100}, {p.workers, literal.Counts, 1}} {
		if literal.Absent(row.Cell(factor.column)) {
			continue
		}
		millionths, err := factor.numbers.Scaled(row.Cell(factor.column), int64(fleet.OneGPU)/factor.whole)
		if err != nil {
			return nil, p.Blame(factor.column, err)
		}
		for i := range devices {
			if millionths > int64(fleet.MaxShare)/max(1, int64(devices[i].Count/fleet.OneGPU)) {
				return nil, p.Blame(factor.column, errors.New("that makes more than 1,000,000 GPUs"))
			}
			devices[i].Count = devices[i].Count * fleet.Share(millionths) / fleet.OneGPU
		}
	}
	devices = slices.DeleteFunc(devices, func(d fleet.Device) bool { return d.Count == 0 })
	return devices, fleet.CheckDevices(devices)
}

// readDevices reads a count of GPUs, or a list such as gpu:a100:2.
func readDevices(c *table.Columns, numbers literal.Numbers, row *table.Row, gpus, model int) ([]fleet.Device, error) {
	cell := row.Cell(gpus)
	if literal.Absent(cell) {
		return nil, nil
	}
	var devices []fleet.Device
	var err error
	if bytes.Contains(bytes.ToLower(cell), []byte("gpu")) && bytes.ContainsAny(cell, "=:") || bytes.Contains(cell, []byte("cpu=")) {
		devices, err = slurm.ParseGPUs(literal.Keyword(cell))
	} else {
		var count int64
		if count, err = numbers.Scaled(cell, int64(fleet.OneGPU)); count > 0 {
			devices = []fleet.Device{{Count: fleet.Share(count)}}
		}
	}
	for i := range devices {
		devices[i].Model = cmp.Or(devices[i].Model, modelIn(row, model))
	}
	return devices, c.Blame(gpus, cmp.Or(err, fleet.CheckDevices(devices)))
}

func modelIn(row *table.Row, column int) string {
	if literal.Absent(row.Cell(column)) {
		return ""
	}
	return literal.Keyword(row.Cell(column))
}
