package clickhouse

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Every shard has the whole catalog. Each Open begins a term, in which it first
// copies all entries; only the latest term that got so far counts.
const (
	defaultsEntry = "defaults"
	identityEntry = "identity"
	tablePrefix   = "table "
	claimPrefix   = "claim "
	// termBits follow the term in every id and sequence number, so that those of a
	// later server are higher whatever its clock says.
	termBits = 42
)

// entry is what the catalog says of a table. Its slices never change in place, and
// its JSON is stored.
type entry struct {
	sample.Table
	ID        int64           `json:"id"`
	Retention store.Retention `json:"retention"`
	Slots     []slot          `json:"slots"`
	Segments  []segment       `json:"segments"`
	// Settled is the first generation of the journal whose rows are not in segments.
	Settled int64 `json:"settled"`
}

// segment is a partition of a table's merged rows and of their roll-up, which never
// changes. Its span is whole hours of one day. No two raw ones overlap, and a day has
// at most one that has expired.
type segment struct {
	span
	ID int64 `json:"id"`
	// Expired is set if there is only the roll-up.
	Expired   bool  `json:"expired,omitempty"`
	Rows      int64 `json:"rows,omitempty"`
	HeldUntil int64 `json:"held_until,omitempty"`
	// Origin names the store.Piece that it was made of, if it was.
	Origin string `json:"origin,omitempty"`
}

// ErrSuperseded is the error of a store that another has been opened after.
var ErrSuperseded = fmt.Errorf("%w (another server has taken it over)", store.ErrUnavailable)

var catalogColumns = []string{"term", "revision", "name", "body"}

// claimTerm comes before the catalog is read. So whatever an earlier server stores,
// either we see it, or that server sees the claim before it acknowledges or deletes.
func (s *Store) claimTerm(ctx context.Context) error {
	for _, h := range s.all {
		var latest int64
		if err := s.ask(ctx, h, "SELECT max(term) FROM catalog", &latest); err != nil {
			return err
		}
		s.term = max(s.term, latest+1)
	}
	s.claim, s.counter = claimPrefix+rand.Text(), s.term<<termBits
	return s.putEntries(ctx, 0, map[string]string{s.claim: ""})
}

// checkTerm fails if a host is away, or another server has opened the store.
func (s *Store) checkTerm(ctx context.Context) error {
	return onEach(s.all, func(h *host) error {
		var rivals uint64
		err := s.ask(ctx, h, fmt.Sprintf("SELECT count() FROM catalog WHERE term >= %d AND name LIKE '%s%%' AND name != %s", s.term, claimPrefix, literal(s.claim)), &rivals)
		if rivals > 0 {
			s.supersede(ErrSuperseded)
			return ErrSuperseded
		}
		return err
	})
}

func (s *Store) putEntries(ctx context.Context, revision int64, bodies map[string]string) error {
	return onEach(s.writers(), func(h *host) error {
		return s.insert(ctx, h, "catalog", catalogColumns, func(batch driver.Batch) (err error) {
			for name, body := range bodies {
				if err == nil {
					err = batch.Append(s.term, revision, name, body)
				}
			}
			return err
		})
	})
}

// readEntries takes the newest of each from any shard, since a save may have reached only some.
func (s *Store) readEntries(ctx context.Context) (map[string]string, error) {
	var term int64
	for _, h := range s.writers() {
		var latest int64
		if err := s.ask(ctx, h, "SELECT max(term) FROM catalog WHERE name = "+literal(defaultsEntry), &latest); err != nil {
			return nil, err
		}
		term = max(term, latest)
	}
	bodies, revisions := map[string]string{}, map[string]int64{}
	for _, h := range s.writers() {
		err := s.each(ctx, h, statement{sql: fmt.Sprint("SELECT revision, name, body FROM catalog WHERE term = ", term), limit: longTime}, func(rows driver.Rows) error {
			var revision int64
			var name, body string
			err := rows.Scan(&revision, &name, &body)
			if revision > revisions[name] {
				bodies[name], revisions[name] = body, revision
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return bodies, nil
}

func (s *Store) load(ctx context.Context) error {
	if err := s.claimTerm(ctx); err != nil {
		return err
	}
	bodies, err := s.readEntries(ctx)
	s.identity = cmp.Or(bodies[identityEntry], rand.Text())
	delete(bodies, identityEntry)
	var definitions []sample.Table
	for name, body := range bodies {
		if t := new(table); err == nil && name == defaultsEntry {
			err = json.Unmarshal([]byte(body), &s.retention)
		} else if err == nil && body != "" {
			err = json.Unmarshal([]byte(body), &t.entry)
			s.tables[t.Name], definitions = t, append(definitions, t.Table)
		}
	}
	if err != nil {
		return err
	}
	s.schema = sample.NewSchema(definitions, s.Limits)
	for _, definition := range s.schema.Tables() {
		s.follow(definition.Name)
	}
	s.changed(defaultsEntry)
	s.changed(identityEntry)
	s.generation = s.next()
	s.committed = s.generation
	if err := s.surveyJournal(ctx); err != nil {
		return err
	}
	return s.saveAndCheck(ctx)
}

// next returns a number that is higher than all before it. The caller holds the mutex.
func (s *Store) next() int64 {
	s.counter++
	return s.counter
}

// changed notes that an entry is to be saved. The caller holds the mutex.
func (s *Store) changed(name string) { s.unsaved[name] = s.next() }

// follow brings a table's entry in line with the schema. The caller holds the mutex.
func (s *Store) follow(name string) {
	if definition, ok := s.schema.Table(name); ok {
		if s.tables[name] == nil {
			s.tables[name] = &table{entry: entry{ID: s.next()}}
		}
		s.tables[name].Table = definition
	}
	s.changed(tablePrefix + name)
}

// save stores the entries that have changed. If it fails, the next one does. Until
// then the catalog may be either way, so nothing that it listed may be deleted.
func (s *Store) save(ctx context.Context) error {
	s.mutex.Lock()
	unsaved, revision, bodies := maps.Clone(s.unsaved), s.next(), map[string]string{}
	for name := range unsaved {
		var body []byte // none is a table that was dropped
		if name == defaultsEntry {
			body, _ = json.Marshal(s.retention) // our own plain structs
		} else if name == identityEntry {
			body = []byte(s.identity)
		} else if t := s.tables[strings.TrimPrefix(name, tablePrefix)]; t != nil {
			body, _ = json.Marshal(t.entry)
		}
		bodies[name] = string(body)
	}
	s.mutex.Unlock()
	if len(bodies) == 0 {
		return nil
	}
	if err := s.putEntries(ctx, revision, bodies); err != nil {
		return err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	maps.DeleteFunc(s.unsaved, func(name string, change int64) bool { return unsaved[name] == change })
	return nil
}

// saveAndCheck returns nil only if every later server will see the entries as they were.
func (s *Store) saveAndCheck(ctx context.Context) error {
	if err := s.save(ctx); err != nil {
		return err
	}
	return s.checkTerm(ctx)
}
