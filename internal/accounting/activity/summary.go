package activity

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// Summary is how GPUs spent a window. Its JSON is public.
type Summary struct {
	From      *string  `json:"from" doc:"The first moment in the window that is known; null if none is."`
	To        *string  `json:"to"`
	By        []string `json:"by"`
	IdleBelow float64  `json:"idle_below_percent"`
	IdleAfter string   `json:"idle_after_seconds"`
	Total     Times    `json:"total"`
	Lines     []Group  `json:"lines" doc:"The most idle first."`
	LineCount int      `json:"line_count" doc:"Before limit."`
	Warnings  []string `json:"warnings"`
}

// Times are GPU-seconds, as decimals, unless they say otherwise.
type Times struct {
	GPUs        int      `json:"gpus" doc:"Physical GPUs."`
	GPUSeconds  string   `json:"gpu_seconds" doc:"active + idle + unknown + lost."`
	Active      string   `json:"active"`
	Idle        string   `json:"idle"`
	Unknown     string   `json:"unknown" doc:"The GPU gave no utilisation, or was silent for up to an hour."`
	Lost        string   `json:"lost"`
	Utilization *float64 `json:"utilization_percent" doc:"The mean. On a line by holder, it leaves out GPUs that were shared."`
	Energy      *float64 `json:"energy_kwh"`
}

// Group is one line of a summary.
type Group struct {
	Key map[string]*string `json:"key"`
	Times
}

// Keys are what a summary can be grouped by. Those from holder on are a holder's.
var Keys = []string{"node", "gpu", "model", "holder", "job", "raw_id", "account", "user"}

const firstHolderKey = 3

// ParseKeys reads a list with commas.
func ParseKeys(list string) (keys []string, _ error) {
	for _, key := range labels(list) {
		if key = fleet.Fold(strings.TrimSpace(key)); !slices.Contains(Keys, key) {
			return nil, fmt.Errorf("by: there is no key %.40q; %s", key, words.Suggest(key, Keys))
		} else if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Tally adds up a summary, node by node.
type Tally struct {
	Rules
	Window fleet.Span
	Now    fleet.Time
	By     []string
	// Records are those that holders are looked up in.
	Records *fleet.Fleet

	owners *Owners
	lines  map[lineKey]*sum
	total  sum
	known  fleet.Span
}

type lineKey [8]string // by Keys

type sum struct {
	gpus       map[[2]string]struct{}
	last       *Device
	time       [Gone + 1]fleet.GPUTime
	work, read float64
	energy     int64
	metered    bool
}

// Add takes all of a node's runs in the window and its Margin.
func (t *Tally) Add(node string, devices Devices) {
	byHolder := slices.ContainsFunc(t.By, func(key string) bool { return slices.Index(Keys, key) >= firstHolderKey })
	if t.lines == nil {
		if t.lines, t.known = map[lineKey]*sum{}, (fleet.Span{From: fleet.Forever, To: fleet.NoTime}); byHolder {
			t.owners = NewOwners(t.Records, t.Window)
		}
	}
	t.Parts(devices, t.Window, t.Now, func(p Part) {
		t.known = fleet.Span{From: min(t.known.From, p.From), To: max(t.known.To, p.To)}
		t.total.add(node, p, true)
		if !byHolder {
			t.line(lineKey{node, p.GPU.UUID, p.GPU.Model}).add(node, p, true)
			return
		}
		whole := Run{Span: p.Span, Energy: p.Energy}
		t.owners.Split(node, p.Holder, p.Span, func(span fleet.Span, a *fleet.Attempt) {
			h, text := tenantOf(p.Holder, a), func(value *string) string { return *cmp.Or(value, new("")) }
			p.Span, p.Energy = span, whole.clip(span).Energy
			t.line(lineKey{node, p.GPU.UUID, p.GPU.Model, h.Name, text(h.Job), text(h.RawID), text(h.Account), text(h.User)}).add(node, p, !p.Shared)
		})
	})
}

func (t *Tally) line(key lineKey) *sum {
	for i, name := range Keys {
		if !slices.Contains(t.By, name) {
			key[i] = ""
		}
	}
	if t.lines[key] == nil {
		t.lines[key] = new(sum)
	}
	return t.lines[key]
}

func (s *sum) add(node string, p Part, ownUtilization bool) {
	if s.gpus == nil {
		s.gpus = map[[2]string]struct{}{}
	}
	if s.last != p.GPU {
		s.last, s.gpus[[2]string{node, p.GPU.UUID}] = p.GPU, struct{}{}
	}
	s.time[p.Class].Add(p.Share.For(p.Length()))
	if weight := float64(p.Share) * float64(p.Length()); ownUtilization && (p.Class == Active || p.Class == Idle) {
		s.work, s.read = s.work+weight*p.Percent, s.read+weight
	}
	if p.Energy != NoEnergy {
		s.energy, s.metered = s.energy+p.Energy, true
	}
}

func (s *sum) figures() Times {
	var all fleet.GPUTime
	for _, time := range s.time {
		all.Add(time)
	}
	f := Times{
		GPUs: len(s.gpus), GPUSeconds: all.Seconds(),
		Active: s.time[Active].Seconds(), Idle: s.time[Idle].Seconds(), Unknown: s.time[Unknown].Seconds(), Lost: s.time[Gone].Seconds(),
	}
	if s.read > 0 {
		f.Utilization = new(math.Round(s.work/s.read*100) / 100)
	}
	if s.metered {
		const millijoulesPerMilliwattHour = 3600
		f.Energy = new(math.Round(float64(s.energy)/millijoulesPerMilliwattHour) / 1e6)
	}
	return f
}

// Summary returns up to limit lines, or with 0 all. spell writes a time.
func (t *Tally) Summary(limit int, spell func(fleet.Time) string) *Summary {
	r := &Summary{
		By: append([]string{}, t.By...), IdleBelow: t.Below, IdleAfter: t.After.Seconds(),
		Total: t.total.figures(), Lines: []Group{}, LineCount: len(t.lines), Warnings: []string{},
	}
	if len(t.lines) == 0 {
		r.Warnings = append(r.Warnings, "No samples of GPUs cover this window. Run `gputally agent` on the nodes, or import their history.")
		return r
	}
	r.From, r.To = new(spell(t.known.From)), new(spell(t.known.To))
	keys := slices.SortedFunc(maps.Keys(t.lines), func(a, b lineKey) int {
		return cmp.Or(t.lines[b].time[Idle].Compare(t.lines[a].time[Idle]), slices.Compare(a[:], b[:]))
	})
	for _, key := range keys[:min(len(keys), cmp.Or(limit, len(keys)))] {
		line := Group{map[string]*string{}, t.lines[key].figures()}
		for _, name := range t.By {
			line.Key[name] = orNull(key[slices.Index(Keys, name)])
		}
		r.Lines = append(r.Lines, line)
	}
	return r
}

// ParseAfter reads how long a GPU must be quiet to be idle.
func ParseAfter(text string) (fleet.Millis, error) {
	after, err := literal.Numbers{}.Duration([]byte(text), fleet.Second)
	if err != nil || after < MinAfter || after > 30*fleet.Day {
		return 0, fmt.Errorf("idle after: %.40q is not a length of time from 1m to 30d", text)
	}
	return after, nil
}
