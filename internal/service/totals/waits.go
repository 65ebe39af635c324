package totals

import (
	"slices"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// waitBounds are the upper bounds of the buckets, in seconds.
var waitBounds = []float64{1, 10, minute, 5 * minute, 15 * minute, hour, 4 * hour, 12 * hour, day, 3 * day, 7 * day}

// WaitKey names the waits of the jobs of one size in one queue.
type WaitKey struct{ Cluster, Queue, Size string }

// Histogram counts waits, in seconds.
type Histogram struct {
	Count uint64
	Sum   float64
	// Buckets counts, for each bound, the waits that were no longer than it.
	Buckets map[float64]uint64
}

func (s *Service) drawWaits(settled *fleet.Fleet) {
	waits := map[WaitKey][]float64{}
	for admission := range jobs.Admissions(settled) {
		queue := s.queues.admit(settled.ClusterOf(admission.Attempt.Cluster), admission.Attempt.Queue)
		key := WaitKey{Cluster: queue.first, Queue: queue.second, Size: admission.Size}
		waits[key] = append(waits[key], float64(admission.Wait)/float64(fleet.Second))
	}
	s.waits = map[WaitKey]*Histogram{}
	for key, seconds := range waits {
		s.waits[key] = histogramOf(seconds)
	}
}

func histogramOf(waits []float64) *Histogram {
	histogram := &Histogram{Count: uint64(len(waits)), Buckets: map[float64]uint64{}}
	inBucket := make([]uint64, len(waitBounds)+1)
	for _, wait := range waits {
		bucket, _ := slices.BinarySearch(waitBounds, wait)
		inBucket[bucket]++
		histogram.Sum += wait
	}
	var cumulative uint64
	for i, bound := range waitBounds {
		cumulative += inBucket[i]
		histogram.Buckets[bound] = cumulative
	}
	return histogram
}
