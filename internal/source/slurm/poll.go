package slurm

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

// Scheduler is the kind of cluster that Follow reports.
const Scheduler = "slurm"

const (
	// overlap is how far each poll looks back behind the last, and how long the database may lag.
	overlap = 5 * fleet.Minute
	// slowEvery is how many polls pass between looks at what seldom changes.
	slowEvery = 10
)

// poller runs one command at a time.
type poller struct {
	run     Runner
	log     *follow.Log
	history fleet.Millis
	polls   int

	name     string // Slurm's own for the cluster
	warnings []string
	runaways int
	// eventsHidden is set while the database keeps the nodes' outages from this user.
	eventsHidden bool
	// widestQuery is the most time that the database lets one query span.
	widestQuery fleet.Millis
	// gap is an outage, to read once more when the controller has sent its backlog to the database.
	gap     fleet.Span
	missing map[follow.Key]fleet.Span // live attempts that the queue lacks, and the polls between which they left it
	indexed map[follow.Key]bool       // those whose GPUs' indexes were asked for
	outages map[outage]bool           // reported already
}

// Follow reports a cluster until ctx ends. Its first poll ever goes back by history.
// The cluster's name may be left to Slurm.
func Follow(ctx context.Context, run Runner, options follow.Options, history time.Duration) error {
	for warned := false; options.Cluster == ""; warned = true {
		found, err := settings(ctx, run)
		if options.Cluster = found["ClusterName"]; err != nil && !warned {
			options.Log.Warn("waiting for Slurm, to learn its name", "error", err)
		}
		if err != nil && !follow.Sleep(ctx, options.Period) {
			return nil
		}
	}
	log, err := follow.Open(ctx, options, Scheduler)
	if err != nil {
		return err
	}
	p := &poller{run: run, log: log, history: fleet.Millis(history.Milliseconds()), indexed: map[follow.Key]bool{}}
	if !log.Seen().Known() {
		log.Report(ctx, fleet.NoTime, nil, nil) // so that it shows while its history is read
	}
	for {
		began, seen := time.Now(), log.Time()
		err := p.poll(ctx, seen)
		log.Report(ctx, seen, err, p.remarks())
		// A controller that is slow or failing gets at least as long a rest as it took.
		took := time.Since(began)
		pause := max(options.Period-took, min(took, 2*options.Period))
		if !follow.Sleep(ctx, pause) {
			return nil
		}
	}
}

func (p *poller) poll(ctx context.Context, now fleet.Time) error {
	if p.polls%slowEvery == 0 {
		if err := p.readSettings(ctx); err != nil {
			return err
		}
	}
	from := now.Add(-max(p.history, overlap))
	if seen := p.log.Seen(); seen.Known() {
		from = min(seen, now).Add(-overlap)
	}
	due := !p.gap.Empty() && now.Sub(p.gap.To) > overlap
	if due {
		from = min(from, p.gap.From)
	}
	if err := p.readJobs(ctx, from, now); err != nil {
		return err
	}
	if err := p.readNodes(ctx, from, now); err != nil {
		return err
	}
	if due {
		p.gap = fleet.Span{}
	}
	if seen := p.log.Seen(); seen.Known() && now.Sub(seen) > overlap+fleet.Millis(p.log.Period.Milliseconds()) {
		if p.gap.Empty() {
			p.gap.From = seen.Add(-overlap)
		}
		p.gap.To = now
	}
	p.polls++
	return nil
}

func (p *poller) readSettings(ctx context.Context) error {
	found, err := settings(ctx, p.run)
	if err != nil {
		return err
	}
	p.name, p.warnings = found["ClusterName"], nil
	if !slices.Contains(strings.Split(found["AccountingStorageTRES"], ","), "gres/gpu") {
		p.warnings = append(p.warnings, "nothing is billed. "+trackGPUs+".")
	}
	if err := p.checkRights(ctx, found); err != nil {
		return err
	}
	return p.readLimits(ctx)
}

func (p *poller) remarks() []string {
	remarks := slices.Clip(p.warnings)
	if p.eventsHidden {
		remarks = append(remarks, "PrivateData in slurmdbd.conf hides the nodes' past outages, so only those seen while it follows count. "+becomeOperator+".")
	}
	if p.runaways > 0 {
		remarks = append(remarks, "the database has jobs running that the controller does not know. They are billed only for as long as they were seen in the queue; see `sacctmgr show runawayjobs`.")
	}
	return remarks
}
