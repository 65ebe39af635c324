package alert

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// Builtin returns the rules that hold unless they are turned off.
func Builtin() []*Rule {
	const critical, warning, info = "critical", "warning", "info"
	return []*Rule{
		{Name: "hang", Severity: critical, check: findingsOf(fleet.CauseHang)},
		{Name: "straggler", Severity: warning, For: 5 * fleet.Minute, check: findingsOf(fleet.CauseStraggler)},
		{Name: "hardware_fault", Severity: critical, check: checkFaults},
		{Name: "overheating", Severity: warning, For: 5 * fleet.Minute, Above: 85, check: checkHeat},
		{Name: "idle_holder", Severity: warning, For: 30 * fleet.Minute, check: findingsOf(findings.KindIdle, findings.KindPartial)},
		{Name: "long_queue_wait", Severity: info, For: 4 * fleet.Hour, check: checkWaits},
		{Name: "scheduling_failures", Severity: warning, Above: 5, check: checkScheduling},
		{Name: "pool_nearly_full", Severity: info, For: 30 * fleet.Minute, Above: 90, check: checkPools},
		{Name: "budget", Severity: warning, For: 15 * fleet.Minute, check: checkBudgets},
		{Name: "silent_agent", Severity: warning, For: 5 * fleet.Minute, check: checkSilence},
		{Name: "unpriced_time", Severity: warning, check: checkPrices},
		{Name: "damaged_file", Severity: critical, check: checkDamage},
		{Name: "samples_refused", Severity: warning, check: checkRefusals},
	}
}

var builtinLabels = []string{"account", "user", "job", "run", "cluster", "node", "gpu", "fault", "queue", "pool", "model", "qos", "state", "table", "file", "limit"}

func textOf(text *string) string { return *cmp.Or(text, new("")) }

func keyOf(parts ...string) string { return fmt.Sprintf("%q", parts) }

func exact(decimal *string) *big.Rat {
	value, _ := new(big.Rat).SetString(*cmp.Or(decimal, new("0"))) // it is our own
	return value
}

func gpuHours(seconds string) string {
	return words.Group(new(big.Rat).Quo(exact(&seconds), big.NewRat(3600, 1)).FloatString(2)) + " GPU-hours"
}

func lengthOf(d fleet.Millis) string { return words.Length(int64(d)) }

// Lookback is the window of the findings that alerts are of.
const Lookback = fleet.Day

// recently is how long what is over in an instant stays news.
const recently = 15 * fleet.Minute

func checkFaults(_ *Rule, w *World) (matches []match, _ error) {
	var faults []fleet.Fault
	for _, f := range w.Fleet.Faults {
		lasts := !f.End.Known() || f.End > w.Now || f.End.Sub(f.Start) <= fleet.FaultBurst && w.Now.Sub(f.Start) < recently
		if f.Start <= w.Now && lasts && f.Class != device.Application && !device.Harmless(&f.FaultFacts) {
			faults = append(faults, f)
		}
	}
	for _, f := range activity.ListFaults(faults, 0, w.Fleet, w.Query.Zone).Faults {
		part := cmp.Or(f.UUID, f.PCI, f.Port)
		m := match{
			key: keyOf(fleet.HostKey(f.Node), part, f.Name()), labels: map[string]string{"node": f.Node, "gpu": part, "fault": f.Name()},
			summary: strings.TrimSuffix(fmt.Sprintf("%s on %s: %s", f.Name(), f.Node, f.Meaning), ": ") + ".", description: f.Action,
		}
		if len(f.Hit) == 1 {
			m.labels["account"], m.labels["job"] = textOf(f.Hit[0].Account), textOf(f.Hit[0].Job)
		}
		matches = append(matches, m)
	}
	return matches, nil
}

func checkHeat(r *Rule, w *World) (matches []match, _ error) {
	if w.Sensors == nil {
		return nil, nil
	}
	for _, gpu := range w.Sensors.Hot(r.Above, w.Now) {
		matches = append(matches, match{
			key: keyOf(gpu.Node, gpu.UUID), labels: map[string]string{"node": gpu.Node, "gpu": gpu.UUID},
			summary:     fmt.Sprintf("%s on %s is at %.0f °C.", gpu.UUID, gpu.Node, *gpu.Temperature),
			description: "A hot GPU slows down, and holds up the others of its job. Check its cooling.",
		})
	}
	return matches, nil
}

func checkWaits(r *Rule, w *World) ([]match, error) {
	byKey, counts := map[string]*match{}, map[string]int{}
	var matches []match
	for wait := range jobs.Waits(w.Fleet, w.Now) {
		if w.Now.Sub(wait.Since) < r.For {
			continue
		}
		cluster := w.Fleet.ClusterOf(wait.Cluster)
		key := keyOf(cluster, wait.Queue, fleet.Fold(wait.Account))
		if counts[key]++; byKey[key] == nil || wait.Since < byKey[key].since {
			byKey[key] = &match{
				key: key, since: wait.Since, labels: map[string]string{"cluster": cluster, "queue": wait.Queue, "account": wait.Account},
				summary:     fmt.Sprintf("Job %s of %s has waited %s for GPUs", wait.Job(), cmp.Or(wait.Account, wait.User, "no account"), lengthOf(w.Now.Sub(wait.Since))),
				description: fmt.Sprintf("The scheduler's reason is %s. See `gputally queues`.", cmp.Or(wait.Reason, "not known")),
			}
		}
	}
	for key, m := range byKey {
		if counts[key] > 1 {
			m.summary += fmt.Sprintf(", and %s over %s", words.Count(counts[key]-1, "other"), lengthOf(r.For))
		}
		m.summary += "."
		matches = append(matches, *m)
	}
	return matches, nil
}

func checkScheduling(r *Rule, w *World) (matches []match, _ error) {
	window, counts := fleet.Span{From: w.Now.Add(-recently), To: w.Now + 1}, map[[2]string]int{}
	for _, c := range w.Fleet.PoolChanges {
		if c.Change == "allocation_failure" && window.Contains(c.At) {
			counts[[2]string{w.Fleet.ClusterOf(c.Cluster), c.Pool}]++
		}
	}
	refused := func(reason fleet.Reason) bool {
		return reason.Code == fleet.Unschedulable && window.Contains(reason.Since)
	}
	for attempts := range w.Fleet.Jobs() {
		for _, a := range attempts {
			if a.Course != nil && slices.ContainsFunc(a.Course.Reasons, refused) {
				counts[[2]string{w.Fleet.ClusterOf(a.Cluster), a.Pool}]++
			}
		}
	}
	for where, count := range counts {
		if float64(count) > r.Above {
			matches = append(matches, match{
				key: keyOf(where[:]...), labels: map[string]string{"cluster": where[0], "pool": where[1]},
				summary:     fmt.Sprintf("In the last %s, %s found no place in %s.", lengthOf(recently), words.Count(count, "request"), poolName(where[1])),
				description: "`gputally queues` has the scheduler's reasons.",
			})
		}
	}
	return matches, nil
}

func poolName(pool string) string {
	if pool == "" {
		return "the cluster"
	}
	return "pool " + pool
}

// followerLag is how far the records of a followed cluster may be behind.
const followerLag = 2 * fleet.Minute

func checkPools(r *Rule, w *World) (matches []match, _ error) {
	q := w.over(5*fleet.Minute, followerLag)
	q.By, q.Usage = []ledger.Key{ledger.Cluster, ledger.Pool}, nil
	s, err := ledger.Draw(w.Fleet, q)
	if err != nil {
		return nil, err
	}
	for _, line := range s.Lines {
		held := exact(&line.GPUSeconds)
		if line.Split.Capacity == nil || held.Sign() == 0 {
			continue
		}
		part, _ := held.Quo(held, new(big.Rat).Add(held, exact(line.Split.Unallocated))).Float64()
		if cluster, pool := textOf(line.Key[ledger.Cluster]), textOf(line.Key[ledger.Pool]); 100*part > r.Above {
			matches = append(matches, match{
				key: keyOf(cluster, pool), labels: map[string]string{"cluster": cluster, "pool": pool},
				summary:     fmt.Sprintf("%.0f%% of the available GPUs of %s are held.", 100*part, poolName(pool)),
				description: "New jobs will queue. `gputally findings --kind idle,partial_use` shows what could be given back.",
			})
		}
	}
	return matches, nil
}

func checkBudgets(_ *Rule, w *World) (matches []match, _ error) {
	list, err := w.Budgets()
	if err != nil {
		return nil, err
	}
	for _, b := range list.Budgets {
		if b.State != billing.Exceeded && b.State != billing.AtRisk {
			continue
		}
		matches = append(matches, match{
			key: keyOf(fleet.Fold(b.Account), list.Period, b.State), labels: map[string]string{"account": b.Account, "state": b.State},
			summary: fmt.Sprintf("%s has spent %s of its %s %s for %s, and is heading for %s.",
				b.Account, words.Group(*b.Spent), words.Group(b.Budget), *list.Currency, list.Period, words.Group(*b.Forecast)),
			description: "It spends " + words.Group(*b.BurnPerDay) + " a day. `gputally findings --month this` shows what of that is lost.",
		})
	}
	return matches, nil
}

func checkSilence(r *Rule, w *World) (matches []match, _ error) {
	if w.Now.Sub(w.Listening) < r.For {
		return nil, errTooEarly
	}
	add := func(label, name, who string, seen fleet.Time) {
		if silent := w.Now.Sub(seen); seen.Known() && silent >= max(r.For, fleet.Second) {
			matches = append(matches, match{
				key: keyOf(label, name), since: seen, labels: map[string]string{label: name},
				summary: fmt.Sprintf("%s %s has not been heard for %s.", who, name, lengthOf(silent)), description: "What it would have told is unknown until it is back.",
			})
		}
	}
	if w.Sensors != nil {
		for _, agent := range w.Sensors.Agents(w.Now) {
			add("node", agent.Node, "The agent on", fleet.At(agent.Seen))
		}
	}
	for _, feed := range w.Fleet.Feeds {
		if w.Now.Sub(feed.Seen) > 3*feed.Period {
			add("cluster", feed.Cluster, "The scheduler of", feed.Seen)
		}
	}
	return matches, nil
}

// checkPrices keeps quiet if there are no prices at all, which is a choice.
func checkPrices(_ *Rule, w *World) (matches []match, _ error) {
	q := w.over(Lookback, 0)
	if q.By, q.Usage = nil, nil; q.Prices == nil {
		return nil, nil
	}
	s, err := ledger.Draw(w.Fleet, q)
	if err != nil {
		return nil, err
	}
	for _, gap := range s.Unpriced {
		model, pool, qos := textOf(gap.Model), textOf(gap.Pool), textOf(gap.QoS)
		matches = append(matches, match{
			key: keyOf(model, pool, qos, textOf(gap.Reason)), labels: map[string]string{"model": model, "pool": pool, "qos": qos},
			summary:     fmt.Sprintf("%s of %s in %s had no price in the last day.", gpuHours(gap.GPUSeconds), cmp.Or(model, "no known model"), poolName(pool)),
			description: cmp.Or(textOf(gap.Reason), "Add a price for it to the price book, before the month is closed."),
		})
	}
	return matches, nil
}
