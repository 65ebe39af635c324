package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Beyond these, the rest are added up under otherLabel.
const (
	maxAccountSeries = 500
	maxQueueSeries   = 50
	otherLabel       = "(other)"
)

var (
	waitBounds = []float64{1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400}
	waitFamily = prometheus.NewDesc("gputally_queue_wait_seconds", "From the request of a job to its start.", []string{"cluster", "queue", "gpus"}, nil)
)

// totals are the families that add up all the records. They are drawn anew after a
// change, but take at most a tenth of the server's time.
type totals struct {
	mutex   sync.Mutex
	version int64
	prices  string
	due     time.Time

	// A series that has once been named stays so.
	accounts, queues map[[2]string]bool
	counters         map[counterKey]*counter
	// recentFrom is where the time begins whose growth the counters follow.
	recentFrom fleet.Time
	waits      map[[3]string]*histogram
}

type histogram struct {
	count   uint64
	sum     float64
	buckets map[float64]uint64
}

func bounded(named map[[2]string]bool, most int, first, second string) (string, string) {
	key := [2]string{strings.ToValidUTF8(first[:min(len(first), 256)], "\uFFFD"), strings.ToValidUTF8(second[:min(len(second), 256)], "\uFFFD")}
	if !named[key] && len(named) == most {
		return otherLabel, otherLabel
	}
	named[key] = true
	return key[0], key[1]
}

func (s *Server) collectTotals(p promfamily.Page, now *snapshot, scope fleet.Scope) {
	t := &s.totals
	t.mutex.Lock()
	defer t.mutex.Unlock()
	book, err := s.Books.Prices(context.Background())
	if began := time.Now(); err == nil && (t.version != now.version || t.prices != string(book)) && began.After(t.due) {
		var query ledger.Query
		if query, err = s.query(&Selection{}, ledger.Request{}, book); err == nil {
			err = s.drawTotals(now.fleet, query)
		}
		// A quick one is drawn at every change.
		t.version, t.prices, t.due = now.version, string(book), began.Add(10*time.Since(began)-100*time.Millisecond)
	}
	if err != nil {
		p <- prometheus.NewInvalidMetric(waitFamily, err)
	}
	cost := p.Family("gputally_cost_total", "What an account's jobs have cost. Records of more than two days ago do not raise it.", "account", "currency")
	held := p.Family("gputally_gpu_seconds_total", "The GPU time that an account's jobs have held. Records of more than two days ago do not raise it.", "account")
	unpriced := p.Family("gputally_unpriced_gpu_seconds_total", "The part of an account's GPU time that has no price.", "account")
	for key, counter := range t.counters {
		if !scope.All() && (key.Account == otherLabel || !scope.Allows(key.Account)) {
			continue
		}
		switch key.Family {
		case "cost":
			cost(counter.shown, key.Account, key.Currency)
		case "held":
			held(counter.shown, key.Account)
		default:
			unpriced(counter.shown, key.Account)
		}
	}
	for key, h := range t.waits {
		if scope.All() {
			p <- prometheus.MustNewConstHistogram(waitFamily, h.count, h.sum, h.buckets, key[:]...)
		}
	}
}

func (t *totals) drawWaits(f *fleet.Fleet) {
	waits := map[[3]string][]float64{}
	for admission := range jobs.Admissions(f) {
		cluster, queue := bounded(t.queues, maxQueueSeries, f.ClusterOf(admission.Attempt.Cluster), admission.Attempt.Queue)
		key := [3]string{cluster, queue, admission.Size}
		waits[key] = append(waits[key], float64(admission.Wait)/float64(fleet.Second))
	}
	t.waits = map[[3]string]*histogram{}
	for key, seconds := range waits {
		h, within := &histogram{count: uint64(len(seconds)), buckets: map[float64]uint64{}}, make([]uint64, len(waitBounds)+1)
		for _, wait := range seconds {
			bucket, _ := slices.BinarySearch(waitBounds, wait)
			h.sum += wait
			within[bucket]++
		}
		var below uint64
		for i, bound := range waitBounds {
			below += within[i]
			h.buckets[bound] = below
		}
		t.waits[key] = h
	}
}

func collectClusters(p promfamily.Page, f *fleet.Fleet) {
	stale := p.Family("gputally_cluster_stale", "1 while a followed cluster's scheduler or follower does not answer.", "cluster")
	seen := p.Family("gputally_cluster_seen_timestamp_seconds", "Up to when a followed cluster's records are complete.", "cluster")
	for _, feed := range f.Feeds {
		if stale(map[bool]float64{true: 1}[feed.Stale], feed.Cluster); feed.Seen.Known() {
			seen(float64(feed.Seen)/float64(fleet.Second), feed.Cluster)
		}
	}
}
