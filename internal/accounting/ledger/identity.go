package ledger

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// A finding's id is a hash of what it is about, and of nothing else that is in the books.

func findingID(kind string, about ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s%q", kind, about))
	return hex.EncodeToString(sum[:6])
}

// idsOf returns the id of a job's finding, and then those that it has while its cluster is not known.
func idsOf(kind string, attempts []*fleet.Attempt, about []any) []string {
	if len(attempts) == 0 {
		return []string{findingID(kind, about...)}
	}
	// Versions of a job differ in the times that they know, but ids wrap seldom.
	a := attempts[0]
	about = append(slices.Clip(about), a.JobID(), fleet.Fold(a.User))
	ids := []string{findingID(kind, about...), findingID(kind, append(about, "")...)}
	if a.Cluster != "" {
		ids = slices.Insert(ids, 0, findingID(kind, append(about, a.Cluster)...))
	}
	return ids
}

// finding returns that of a job, or of none, which is new if its summary is empty. What is
// about tells several of a kind apart.
func (x *audit) finding(kind string, attempts []*fleet.Attempt, about ...any) *found {
	return x.findingWithIDs(kind, attempts, idsOf(kind, attempts, about))
}

func (x *audit) findingWithIDs(kind string, attempts []*fleet.Attempt, ids []string) *found {
	if f := x.found[ids[0]]; f != nil {
		return f
	}
	f := &found{
		Finding:  Finding{ID: ids[0], Kind: kind, Cause: causeJob, Nodes: []string{}, GPUs: []string{}, Evidence: []string{}},
		otherIDs: ids[1:],
		began:    fleet.NoTime,
		attempts: attempts,
		span:     fleet.Span{From: fleet.Forever, To: fleet.NoTime},
		since:    fleet.NoTime,
	}
	if len(attempts) > 0 {
		f.began = attempts[0].Start
	}
	x.found[f.ID] = f
	return f
}

// idsOfLoss keeps stragglers on different nodes apart, since each is to blame for its own. Each hang
// is a finding too, so that muting one hides no other; its id is the same before its job is known.
func idsOfLoss(attempts []*fleet.Attempt, run *fleet.Losses, loss *fleet.Loss) []string {
	var about []any
	if loss.Cause == fleet.CauseStraggler {
		about = append(about, loss.Nodes)
	}
	ids := idsOf(loss.Cause, nil, append([]any{run.Run}, about...))
	if len(attempts) > 0 {
		ids = append(idsOf(loss.Cause, attempts, about), ids...)
	}
	if loss.Cause != fleet.CauseHang {
		return ids
	}
	// The time of the last step can still move as late lines come, and its number does not.
	when := fmt.Sprint(int64(loss.From))
	if loss.Step != nil {
		when = fmt.Sprint("step ", *loss.Step)
	}
	return slices.Insert(ids, 0, findingID(loss.Cause, run.Cluster, run.Run, run.Origin, fmt.Sprint(run.Attempt), when))
}

func (f *found) hasID(id string) bool { return f.ID == id || slices.Contains(f.otherIDs, id) }

// reviewAmong returns the latest of its reviews, or nil.
func (f *found) reviewAmong(reviews map[string]Review) (latest *Review) {
	if review, isReviewed := reviews[f.ID]; isReviewed {
		return &review
	}
	for _, id := range f.otherIDs {
		review, isReviewed := reviews[id]
		if isReviewed && review.time() >= f.began && (latest == nil || review.time() > latest.time()) {
			latest = &review
		}
	}
	return latest
}

func (r *Review) time() fleet.Time {
	at, _ := time.Parse(time.RFC3339, r.At) // it is our own
	return fleet.At(at)
}
