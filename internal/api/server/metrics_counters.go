package server

import (
	"context"
	"encoding/json"
	"math"
	"strconv"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Prometheus takes any rise of a counter for spending at that moment, and any fall for a restart. So a
// counter starts at the total of all the records, and then rises only with the recent ones.

// recentTime is long enough for a nightly dump to count when it arrives.
const recentTime = 2 * fleet.Day

const offsetsName = "metrics/offsets"

type counterKey struct{ Family, Account, Currency string }

type counter struct {
	shown, recent float64
	// offset is how far the total was from what is shown when that was last saved.
	offset float64
}

// savedOffset lets a counter go on after a restart from where it was. Its JSON is stored.
type savedOffset struct {
	counterKey
	Offset float64
}

func (s *Server) drawTotals(f *fleet.Fleet, query ledger.Query) error {
	t := &s.totals
	if t.accounts == nil {
		t.accounts, t.queues = map[[2]string]bool{}, map[[2]string]bool{}
		t.recentFrom = s.now().Add(-recentTime)
	}
	all, err := t.sumsFrom(fleet.NoTime, f, query)
	if err != nil {
		return err
	}
	recent, err := t.sumsFrom(t.recentFrom, f, query)
	if err != nil {
		return err
	}
	if t.counters == nil {
		if t.counters, err = s.resumeCounters(all, recent); err != nil {
			return err
		}
	}
	for key, total := range all {
		if t.counters[key] == nil {
			t.counters[key] = &counter{shown: total, recent: recent[key]}
		}
	}
	hasDrifted := false
	for key, c := range t.counters {
		c.shown += max(0, recent[key]-c.recent)
		c.recent = recent[key]
		// Adding differences up must not make a counter stray from a total that it has always followed.
		if offset := all[key] - c.shown; math.Abs(offset-c.offset) < 1e-9*max(all[key], 1) {
			c.shown = max(all[key]-c.offset, 0)
		} else {
			c.offset = offset
			hasDrifted = true
		}
	}
	t.drawWaits(f)

	if from := s.now().Add(-recentTime); from.Sub(t.recentFrom) > fleet.Hour {
		if recent, err = t.sumsFrom(from, f, query); err != nil {
			return err
		}
		t.recentFrom = from
		for key, c := range t.counters {
			c.recent = recent[key]
		}
	}
	if hasDrifted {
		// A full disk must not take the metrics away too.
		if err := s.saveOffsets(); err != nil {
			s.Log.Warn("the cost counters may jump at the next start", "error", err)
		}
	}
	return nil
}

func (t *totals) sumsFrom(from fleet.Time, f *fleet.Fleet, query ledger.Query) (map[counterKey]float64, error) {
	query.Window.From = from
	statement, err := ledger.Draw(f, query)
	if err != nil {
		return nil, err
	}
	sums := map[counterKey]float64{}
	for _, line := range statement.Lines {
		account, _ := bounded(t.accounts, maxAccountSeries, textOf(line.Key[ledger.Account]), "")
		add := func(family, currency, decimal string) {
			value, _ := strconv.ParseFloat(decimal, 64) // the ledger's own
			sums[counterKey{family, account, currency}] += value
		}
		add("held", "", line.GPUSeconds)
		add("unpriced", "", line.UnpricedGPUSeconds)
		if line.CostPrecise != nil {
			add("cost", *statement.Currency, *line.CostPrecise)
		}
	}
	return sums, nil
}

func (s *Server) resumeCounters(all, recent map[counterKey]float64) (map[counterKey]*counter, error) {
	bodies, err := s.Books.States(context.Background(), offsetsName)
	var saved []savedOffset
	if err == nil && len(bodies) > 0 {
		err = json.Unmarshal(bodies[0], &saved)
	}
	if err != nil {
		return nil, err
	}
	counters := map[counterKey]*counter{}
	for _, one := range saved {
		key := one.counterKey
		if total, isThere := all[key]; isThere {
			counters[key] = &counter{shown: max(total-one.Offset, 0), recent: recent[key], offset: one.Offset}
		}
	}
	return counters, nil
}

func (s *Server) saveOffsets() error {
	var saved []savedOffset
	for key, c := range s.totals.counters {
		saved = append(saved, savedOffset{key, c.offset})
	}
	body, _ := json.Marshal(saved) // plain values
	return s.Books.SetState(context.Background(), offsetsName, body)
}
