package clickhouse

import (
	"context"
	"crypto/rand"
	"fmt"
)

// termBits is how far the term is shifted left to start the store's counter. That makes all ids and
// sequence numbers of a later server higher than those of an earlier one, whatever their clocks say.
const termBits = 42

// claimTerm starts a term that is later than any in the catalog.
//
// It must come before the catalog and the journal are read. Then, whatever an earlier server stores, either
// we see it, or that server sees our claim before it acknowledges the write or deletes anything.
func (s *Store) claimTerm(ctx context.Context) error {
	latest, err := s.latestTerm(ctx, s.all, "1")
	if err != nil {
		return err
	}
	s.term = latest + 1
	s.counter = s.term << termBits
	s.claim = claimPrefix + rand.Text()
	return s.putEntries(ctx, 0, map[string]string{s.claim: ""})
}

// latestTerm returns the highest term of the catalog entries that meet a condition on any of some hosts.
func (s *Store) latestTerm(ctx context.Context, hosts []*host, condition string) (int64, error) {
	var latest int64
	for _, h := range hosts {
		var term int64
		if err := s.queryRow(ctx, h, "SELECT max(term) FROM catalog WHERE "+condition, &term); err != nil {
			return 0, err
		}
		latest = max(latest, term)
	}
	return latest, nil
}

// checkTerm fails if any host is unavailable, or if another server has claimed this term or a later one.
func (s *Store) checkTerm(ctx context.Context) error {
	fromRivals := fmt.Sprintf(" FROM catalog WHERE term >= %d AND name LIKE %s AND name != %s",
		s.term, literal(claimPrefix+"%"), literal(s.claim))
	return onEach(s.all, func(h *host) error {
		rivals, err := s.count(ctx, h, fromRivals)
		if rivals > 0 {
			s.supersede(ErrSuperseded)
			return ErrSuperseded
		}
		return err
	})
}

// nextNumber returns a number that is higher than all before it. The caller holds the mutex.
func (s *Store) nextNumber() int64 {
	s.counter++
	return s.counter
}
