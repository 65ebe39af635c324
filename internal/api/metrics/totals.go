package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/service/totals"
)

var waitFamily = prometheus.NewDesc("gputally_queue_wait_seconds", "From the request of a job to its start.",
	[]string{"cluster", "queue", "gpus"}, nil)

func (c collector) collectTotals(page promfamily.Page, snapshot *records.Snapshot) {
	values, err := c.Totals.Read(context.Background(), snapshot)
	if err != nil {
		page <- prometheus.NewInvalidMetric(waitFamily, err)
	}

	cost := page.Family("gputally_cost_total",
		"What an account's jobs have cost. Records of more than two days ago do not raise it.", "account", "currency")
	held := page.Family("gputally_gpu_seconds_total",
		"The GPU time that an account's jobs have held. Records of more than two days ago do not raise it.", "account")
	unpriced := page.Family("gputally_unpriced_gpu_seconds_total",
		"The part of an account's GPU time that has no price.", "account")
	for key, value := range values.Counters {
		isVisible := c.scope.All() || (key.Account != totals.OtherLabel && c.scope.Allows(key.Account))
		if !isVisible {
			continue
		}
		switch key.Family {
		case totals.Cost:
			cost(value, key.Account, key.Currency)
		case totals.Held:
			held(value, key.Account)
		case totals.Unpriced:
			unpriced(value, key.Account)
		}
	}

	// A queue is shared by accounts, so its waits are for readers of all of them.
	if !c.scope.All() {
		return
	}
	for key, waits := range values.Waits {
		page <- prometheus.MustNewConstHistogram(waitFamily, waits.Count, waits.Sum, waits.Buckets,
			key.Cluster, key.Queue, key.Size)
	}
}
