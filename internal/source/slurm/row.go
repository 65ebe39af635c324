package slurm

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// textParser reads rows of sacct output without allocating for the usual one.
type textParser struct {
	*textColumns
	out    *source.Result
	times  table.Times
	tagger *table.Tagger

	noGPUs *fleet.Grant
	grants map[string]*fleet.Grant
	key    []byte

	lastJob       []byte
	parentsToFind map[string]bool
}

func newTextParser(c *textColumns, habits *table.Habits, out *source.Result) *textParser {
	return &textParser{
		textColumns: c, out: out,
		times:  table.Times{Columns: c.Columns, Clock: habits.Clock(), Submit: c.submit, Start: c.start, End: c.end},
		tagger: c.NewTagger(fleet.SourceSlurm, stateName),
		noGPUs: c.Grant(fleet.Grant{}), grants: map[string]*fleet.Grant{}, parentsToFind: map[string]bool{},
	}
}

func (p *textParser) parse(row *table.Row) error {
	id := row.Cell(p.id)
	if parent, isStep := p.ids.stepOf(row, id); isStep {
		p.skipStep(row, parent)
		return nil
	}
	if id = p.ids.plain(id); len(id) == 0 {
		return p.Blame(p.id, errors.New("the job has no id"))
	}
	if p.FixedWidth() {
		if err := p.checkTruncation(row); err != nil {
			return err
		}
	}
	p.lastJob = append(p.lastJob[:0], id...)

	a := allocation{Attempt: fleet.NewAttempt(), line: row.Line}
	a.Owner, a.Class = p.tagger.Owner(row), p.tagger.Class(row)
	if err := p.readTimes(row, &a); err != nil {
		return err
	}
	var err error
	if a.Grant, err = p.grant(row, p.allocated); err != nil {
		return err
	}
	if len(a.Devices) == 0 {
		if a.requested, err = p.grant(row, p.requested); err != nil {
			return err
		}
	}
	if len(a.Devices) > 0 || len(a.requested.Devices) > 0 {
		p.readNames(row, &a, id)
	}
	return a.keep(p.out)
}

func (p *textParser) skipStep(row *table.Row, parent []byte) {
	p.out.Skip(steps)
	if !bytes.Equal(parent, p.lastJob) {
		if grant, err := p.grant(row, p.allocated); err == nil && len(grant.Devices) > 0 {
			p.parentsToFind[string(parent)] = true
		}
	}
}

func (p *textParser) readNames(row *table.Row, a *allocation, id []byte) {
	a.ID, a.Name = p.out.Text(id), p.out.Text(row.Cell(p.name))
	if alias := p.ids.plain(row.Cell(p.alias)); !bytes.Equal(alias, id) && !bytes.HasSuffix(alias, []byte("+")) {
		a.Alias = p.out.Text(alias)
	}
	if nodes := row.Cell(p.nodes); !literal.Absent(nodes) && nodes[len(nodes)-1] != '+' {
		a.Nodes = p.out.Text(nodes)
	}
	// A limit that cannot be read only turns the check for runaways off.
	if limit := row.Cell(p.limit); len(limit) > 0 && limit[0] <= '9' {
		if d, err := p.duration(limit, fleet.Minute); err == nil {
			a.Limit = d
		}
	}
}

func (p *textParser) readTimes(row *table.Row, a *allocation) (err error) {
	if a.Elapsed, err = p.duration(row.Cell(p.elapsed), fleet.Second); err != nil {
		if row.MayBeCut(p.elapsed) {
			return table.ErrCutOff
		}
		return p.Blame(p.elapsed, err)
	}
	if a.suspended, err = p.duration(row.Cell(p.suspended), fleet.Second); err != nil {
		return p.Blame(p.suspended, err)
	}
	wall := a.Elapsed
	if wall != fleet.NoMillis {
		wall += max(a.suspended, 0)
	}
	if err := p.times.Read(row, &a.Attempt, wall, p.out); err != nil {
		return err
	}
	// It changes no bill, so one that cannot be read is only not known.
	if cell := row.Cell(p.eligible); len(cell) > 0 && !bytes.Equal(cell, row.Cell(p.submit)) {
		if eligible, err := p.times.Clock.Parse(cell); err == nil {
			a.Eligible = eligible.NotBefore(a.Submit)
			a.neverEligible = !eligible.Known()
		}
	}
	// Losing a digit divides a number by ten.
	if row.MayBeCut(p.elapsed) && a.Start.Known() && a.End.Known() && wall*10 <= a.End.Sub(a.Start) && a.End > a.Start {
		return table.ErrCutOff
	}
	return nil
}

func (p *textParser) duration(cell []byte, unit fleet.Millis) (fleet.Millis, error) {
	if n, ok := literal.Digits(cell); ok && n <= int64(fleet.MaxMillis/unit) {
		return fleet.Millis(n) * unit, nil
	}
	if d, ok := literal.SlurmDuration(cell); ok {
		return d, nil
	}
	if literal.Absent(cell) || isUnlimited(cell) {
		return fleet.NoMillis, nil
	}
	return literal.Counts.Duration(cell, unit)
}

// grant reads the first of columns that has GPUs in it.
func (p *textParser) grant(row *table.Row, columns []int) (*fleet.Grant, error) {
	for _, column := range columns {
		list := row.Cell(column)
		if row.MayBeCut(column) && p.isCutShort(list) {
			return nil, table.ErrCutOff
		}
		if p.FixedWidth() && bytes.HasSuffix(list, []byte("+")) {
			// Names are in order, so the GPUs are whole if what follows them has begun.
			if !bytes.Contains(list, []byte(",mem")) && !bytes.Contains(list, []byte(",node")) {
				return nil, p.tooNarrow(column, list)
			}
			list = list[:bytes.LastIndexByte(list, ',')]
		}
		grant, err := p.grantIn(list)
		if err != nil || len(grant.Devices) > 0 {
			return grant, p.Blame(column, err)
		}
	}
	return p.noGPUs, nil
}

// isCutShort reports whether a list that the file stops in lacks the last item
// of the file's other lists.
func (p *textParser) isCutShort(list []byte) bool {
	if bytes.HasSuffix(list, []byte("=")) || bytes.HasSuffix(list, []byte(",")) {
		return true
	}
	if last := list[bytes.LastIndexByte(list, ',')+1:]; len(last) < len(list) && !bytes.ContainsAny(last, "=:") {
		return true
	}
	return bytes.HasPrefix(list, []byte("billing=")) && !bytes.Contains(list, []byte("node=")) && p.Contains(",node=")
}

// grantIn caches by the items with a slash in their name: CPUs and memory vary
// from job to job, but there are few ways to hold GPUs.
func (p *textParser) grantIn(list []byte) (*fleet.Grant, error) {
	p.key = p.key[:0]
	if first := bytes.IndexByte(list, '/'); first >= 0 {
		from, to := bytes.LastIndexByte(list[:first], ',')+1, bytes.LastIndexByte(list, '/')
		if comma := bytes.IndexByte(list[to:], ','); comma >= 0 {
			p.key = append(p.key, list[from:to+comma]...)
		} else {
			p.key = append(p.key, list[from:]...)
		}
	} else if bytes.IndexByte(list, '=') < 0 || bytes.Contains(list, []byte("gpu")) {
		p.key = append(p.key, list...)
	}
	if len(p.key) == 0 {
		return p.noGPUs, nil
	}
	if grant := p.grants[string(p.key)]; grant != nil {
		return grant, nil
	}
	if !literal.Absent(list) && !bytes.ContainsAny(list, "=:") && !bytes.EqualFold(list, []byte("gpu")) {
		return nil, fmt.Errorf("%.40q is not a list of resources, such as cpu=8,gres/gpu=2", list)
	}
	devices, err := ParseGPUs(literal.Keyword(p.key))
	if err != nil {
		return nil, err
	}
	p.grants[string(p.key)] = p.Grant(fleet.Grant{Devices: devices})
	return p.grants[string(p.key)], nil
}

// checkTruncation deals with the "+" that ends a value too long for its column.
func (p *textParser) checkTruncation(row *table.Row) error {
	for column, key := range p.Keys {
		switch cell := row.Cell(column); {
		case !bytes.HasSuffix(cell, []byte("+")) || !p.Used(column):
		case column == p.id:
			return p.tooNarrow(column, cell)
		case key == "account" || key == "user" || key == "partition" || key == "qos" || key == "nodelist":
			p.out.Remark(row.Line, "some values of "+p.Names[column]+" are cut to fit their column, so different ones may look alike; dump with sacct -P")
		}
	}
	return nil
}

func (p *textParser) tooNarrow(column int, cell []byte) error {
	return p.Blame(column, fmt.Errorf("%q is cut to fit its column; dump with sacct -P, or widen it with -o %s%%100", cell, p.Names[column]))
}
