package findings

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// search is one pass over the ledger's stream, which shows each attempt to the detectors.
type search struct {
	*detector
	faults  *faultDetector
	crashes *crashDetector

	meter  *ledger.Meter
	demand *ledger.Demand // nil if there is no node list
	// watched are the attempts whose telemetry is still to be judged.
	watched []*attemptBlame

	// allocated and spending sum all the kept pieces, lost or not.
	allocated fleet.GPUTime
	spending  ledger.Spending
}

// searchHeldTime finds all that was lost of the held time in the window of q.
func searchHeldTime(f *fleet.Fleet, q ledger.Query, rules Rules) (*search, error) {
	q.By = nil // there are no lines, and a date would only cut the pieces finer
	stream := ledger.NewStream(f, q)
	d := &detector{
		stream: stream,
		rules:  cmp.Or(rules, DefaultRules),
		zone:   q.Zone,
		asOf:   stream.Window.To,
		drafts: drafts{},
	}
	if q.Now.Known() {
		d.asOf = min(stream.Asked.To, q.Now)
	}
	s := &search{
		detector: d,
		faults:   newFaultDetector(d),
		crashes:  newCrashDetector(d),
		meter:    ledger.NewMeter(stream),
		demand:   ledger.NewDemand(stream),
	}

	if err := s.readStream(); err != nil {
		return nil, err
	}
	s.crashes.describeAll()
	if err := s.meter.Join(); err != nil {
		return nil, err
	}
	sizes := newSizeDetector(d)
	for _, a := range s.watched {
		d.blameIdleTime(a)
		sizes.blame(a)
	}
	// A run that is in no job has no account or pool, so it passes no filter.
	if !stream.Filtered() {
		d.listUnmatchedRuns()
	}
	return s, nil
}

func (s *search) readStream() error {
	for job := range s.stream.Jobs() {
		// Most jobs may lie outside the window, so faults are looked for only once a job is in it.
		var faults []jobKillingFault
		isFirst := true
		for holding := range s.stream.Holdings(job) {
			if isFirst {
				faults = s.faults.faultsOf(job)
				isFirst = false
			}
			s.addHolding(holding, s.blameFromRecords(holding, faults))
		}
	}
	return s.stream.Err()
}

// blameFromRecords blames what it can on an attempt without telemetry, in the order of Kinds.
func (s *search) blameFromRecords(holding *ledger.Holding, faults []jobKillingFault) *attemptBlame {
	a := &attemptBlame{
		Attempt:  holding.Attempt,
		job:      holding.Job.Attempts,
		holds:    holding.Holds,
		activity: attemptActivity{lastSeen: fleet.NoTime},
	}
	held := s.stream.Held(a.Attempt)
	running := held.Clip(since(a.Running))

	s.blameSlowStart(a, held)
	for _, fault := range faults {
		s.faults.blame(a, holding.Job, fault, running)
	}
	s.crashes.blame(a, running)
	s.blameRunLosses(a, holding.Job, running)
	return a
}

// addHolding prices what has been blamed on an attempt, and has its telemetry watched.
func (s *search) addHolding(holding *ledger.Holding, a *attemptBlame) {
	if s.demand != nil {
		s.demand.Add(holding)
	}
	var watcher ledger.UseWatcher
	if s.stream.Query.Usage != nil {
		watcher = &a.activity
		s.watched = append(s.watched, a)
	}
	s.meter.Begin(holding, watcher)
	for piece := range s.stream.Pieces(holding) {
		s.meter.Add(piece, &s.spending)
		if piece.Kept {
			s.allocated.Add(piece.Quantity().Held)
			a.charge(piece)
		}
	}
}

// addStranded also finds the GPUs that were free but of no use to the jobs that waited. Those
// belong to no holder, so a filtered search has none.
func (s *search) addStranded() {
	if s.demand != nil && !s.stream.Filtered() {
		findStranded(s.detector, s.demand)
	}
}

// results prices the findings that have time in the window, and returns them dearest first.
func (s *search) results() ([]*draft, *lossPricer) {
	all := slices.Collect(maps.Values(s.drafts))
	all = slices.DeleteFunc(all, func(d *draft) bool { return d.span.Empty() })
	// Ties, in rounding and in ranking, go by id.
	slices.SortFunc(all, func(a, b *draft) int { return cmp.Compare(a.ID, b.ID) })
	pricer := newLossPricer(s.stream)
	pricer.price(all)
	slices.SortStableFunc(all, func(a, b *draft) int { return dearestFirst(a.loss, b.loss) })
	return all, pricer
}

func (s *search) feedWarnings() []string {
	return ledger.FeedWarnings(s.stream.Fleet, s.stream.Asked, s.zone, s.stream.Query.Scope)
}

// warnings says what the search could not see.
func (s *search) warnings() []string {
	warnings := s.feedWarnings()
	if s.stream.Query.Prices == nil {
		warnings = append(warnings, "There are no prices, so findings are ranked by GPU time. Give --rate or --prices.")
	}
	enoughCoverage := fleet.Fraction{Num: 9, Den: 10}
	known, running := s.spending.Coverage(s.allocated)
	if known.Compare(running.Times(enoughCoverage)) < 0 {
		warnings = append(warnings, "Telemetry covers "+ledger.Percent(known, running)+
			"% of the held time, and idle GPUs in the rest cannot be found.")
	}
	return append(warnings, s.meter.Warnings(s.allocated, &s.spending)...)
}
