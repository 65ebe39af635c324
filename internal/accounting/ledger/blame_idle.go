package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// idleUse is some of a piece that was idle.
type idleUse struct {
	fleet.Span
	piece piece
	// share is idle, and beside is active on the same node.
	share, beside fleet.Share
}

// activeUse sums what was active at one price.
type activeUse struct {
	rate *tariff
	amount
	fleet.Span
}

func (s *suspect) note(p *piece, use *usage.Use) {
	if use.Empty() {
		return
	} else if s.seen = max(s.seen, use.To); use.Idle > 0 {
		s.idle = append(s.idle, idleUse{use.Span, *p, use.Idle, use.Active})
	}
	if use.Active == 0 {
		return
	}
	s.peak.Raise(use.Peak)
	at := slices.IndexFunc(s.active, func(a activeUse) bool { return a.rate == p.rate })
	if s.unsized = s.unsized || use.MemoryMiB == 0; at < 0 {
		at, s.active = len(s.active), append(s.active, activeUse{rate: p.rate, Span: use.Span})
	}
	sum := &s.active[at]
	sum.Span = fleet.Span{From: min(sum.From, use.From), To: max(sum.To, use.To)}
	p.add(&sum.amount, use.Active, use.Length())
}

// judgeUse blames what the activity of an attempt shows, of the time that is still to be had.
func (x *audit) judgeUse(s *suspect) {
	slices.SortFunc(s.idle, func(a, b idleUse) int { return cmp.Compare(a.From, b.From) })
	for rest := s.idle; len(rest) > 0; {
		spell, n := rest[0].Span, 1
		for ; n < len(rest) && rest[n].From <= spell.To; n++ {
			spell.To = max(spell.To, rest[n].To)
		}
		x.blameSpell(s, spell, rest[:n])
		rest = rest[n:]
	}
	x.judgeSize(s)
}

// blameSpell takes a time in which some GPU of the attempt was always idle. One that is short is
// what the GPU did before the job came, or the like; unless the window has cut it.
func (x *audit) blameSpell(s *suspect, spell fleet.Span, uses []idleUse) {
	held := x.held(s.Attempt)
	reach := spell
	if spell.From == x.Window.From {
		reach.From = held.From
	}
	if spell.To == x.Window.To {
		reach.To = held.To
	}
	if reach.Length() < x.Rules.IdleAfter {
		return
	}
	var gpus fleet.Share
	var idle, beside fleet.GPUTime
	for i := range s.parts {
		gpus += s.parts[i].share
	}
	for _, use := range uses {
		idle.Add(use.share.For(use.Length()))
		beside.Add(use.beside.For(use.Length()))
	}
	// Its GPUs do not fall quiet at one instant, and some samples are missing.
	kind, mean := KindIdle, idle.Mean(spell.Length())
	worksOn := slices.ContainsFunc(s.active, func(a activeUse) bool { return a.Contains(spell.From.Add(spell.Length() / 2)) })
	if beside.Mean(spell.Length()) >= fleet.OneGPU/2 || mean < gpus*9/10 && worksOn {
		kind = KindPartial
	}
	f := x.finding(kind, s.job)
	for _, use := range uses {
		s.taken.each(use.Span, func(span fleet.Span, taken portion) {
			f.add(use.piece.rate, use.piece.amountOf(min(use.share, (entire-taken).of(use.piece.share)), span), span)
		})
	}
	if spell.To == s.seen && x.until.Sub(s.seen) < heardWithin && x.stillHolds(s.Attempt) {
		f.since = fleet.Earliest(f.since, spell.From)
	}
	attempt := s.Attempt
	previous := f.describe
	f.describe = func(f *found) {
		if previous != nil {
			previous(f)
		}
		x.describeSpell(f, attempt, spell, mean, gpus)
	}
}

func (x *audit) describeSpell(f *found, a *fleet.Attempt, spell fleet.Span, mean, gpus fleet.Share) {
	const tenth = fleet.OneGPU / 10
	idle := min((mean+tenth/2)/tenth*tenth, gpus)
	how := "what"
	if idle < gpus {
		how = fmt.Sprintf("%s of the %s GPUs that", idle, gpus)
	}
	f.note("From %s, for %s, nothing ran on %s %s held on %s.", x.clock(spell.From), lengthOf(spell.Length()), how, a.Label(), cmp.Or(a.Nodes, "its nodes"))
	if f.Kind == KindPartial {
		f.Summary = fmt.Sprintf("%s left %s of its %s GPUs idle", jobOf(f.attempts), idle, gpus)
		f.NextStep = "Ask for " + words.Count(max(1, wholeOf(gpus-idle-tenth)), "GPU") + ", or start a process on each that it has."
		return
	}
	f.Summary = jobOf(f.attempts) + " held GPUs that did nothing"
	f.NextStep = "End sessions when they are done, move work that needs no GPU to a job of its own, or set a time limit."
}
