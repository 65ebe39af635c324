package kube

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/kubeapi"
)

// table is what is kept of the objects of one resource. It is a kubeapi.Handler, and
// its follower's mutex guards it.
type table[T any] struct {
	follower *follower
	decode   func([]byte) (*entry[T], string)
	merge    func(old, latest *T) // optional

	entries map[string]*entry[T]
	dirty   map[string]bool
	// gone are kept for a while, since other resources' news of them may come later.
	gone []*entry[T]
	// listed is set once a list was read. swept is not, until its absences are dealt with.
	listed, swept bool
}

type entry[T any] struct {
	key   string
	value *T // nil for an object that has nothing to do with GPUs
	// changed is when we learnt how it is now. It is exact if a watch told us.
	changed     fleet.Time
	exact, gone bool
}

func byUID(h *header) string  { return string(h.Metadata.UID) }
func byName(h *header) string { return string(h.Metadata.Name) }

func newTable[T, O any, P interface {
	*O
	head() *header
}](f *follower, client *kubeapi.Client, resource kubeapi.Resource, key func(*header) string, keep func(*Reader, P) *T) *table[T] {
	t := &table[T]{follower: f, entries: map[string]*entry[T]{}, dirty: map[string]bool{}}
	var r *Reader
	count := 0
	t.decode = func(text []byte) (*entry[T], string) {
		// A reader's shared values would otherwise pile up for ever.
		if count++; count%10_000 == 1 {
			r = NewReader(&source.Options{Zone: time.UTC, Cluster: f.log.Cluster}, source.NewResult(""), false)
			r.remark = f.remark
		}
		o := P(new(O))
		if err := json.Unmarshal(text, o); err != nil {
			f.remark("some " + resource.String() + " are not understood in full")
		}
		r.err = nil
		return &entry[T]{key: key(o.head()), value: keep(r, o)}, string(o.head().Metadata.ResourceVersion)
	}
	f.watches = append(f.watches, client.NewWatch(resource, t))
	return t
}

func (f *follower) remark(text string) {
	const most = 20
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if len(f.remarks) < most {
		f.remarks[strings.Clone(text)+"."] = true
	}
}

func (t *table[T]) Decode(object []byte) (any, string) { return t.decode(object) }

func (t *table[T]) Put(kept any) {
	t.follower.mutex.Lock()
	defer t.follower.mutex.Unlock()
	t.set(kept.(*entry[T]), true)
}

func (t *table[T]) Delete(kept any) {
	kept.(*entry[T]).gone = true
	t.Put(kept)
}

func (t *table[T]) Replace(all []any) {
	t.follower.mutex.Lock()
	defer t.follower.mutex.Unlock()
	there := make(map[string]bool, len(all))
	for _, kept := range all {
		there[kept.(*entry[T]).key] = true
		t.set(kept.(*entry[T]), false)
	}
	for key, e := range t.entries {
		if !there[key] && !e.gone {
			t.set(&entry[T]{key: key, value: e.value, gone: true}, false)
		}
	}
	t.listed = true
}

func (t *table[T]) set(e *entry[T], exact bool) {
	old := t.entries[e.key]
	switch {
	case e.value == nil && old == nil:
		return
	case e.value == nil:
		e.value, e.gone = old.value, true
	case old != nil && t.merge != nil:
		t.merge(old.value, e.value)
	}
	if old != nil && old.gone == e.gone && reflect.DeepEqual(old.value, e.value) {
		return
	}
	e.changed, e.exact = t.follower.log.Time(), exact
	if t.entries[e.key], t.dirty[e.key] = e, true; e.gone {
		t.gone = append(t.gone, e)
	}
}

const keepGone = 2 * fleet.Minute

// changes returns the entries that have changed since the last call.
func (t *table[T]) changes() (changed []*entry[T]) {
	for key := range t.dirty {
		changed = append(changed, t.entries[key])
	}
	if len(changed) > 0 {
		t.dirty = map[string]bool{} // a map never shrinks
	}
	for ; len(t.gone) > 0 && t.follower.log.Time().Sub(t.gone[0].changed) > keepGone; t.gone = t.gone[1:] {
		if e := t.gone[0]; t.entries[e.key] == e {
			delete(t.entries, e.key)
		}
	}
	return changed
}

// firstListed reports, once, that the first list has come: what the books have and it
// lacks went while nobody watched.
func (t *table[T]) firstListed() bool {
	first := t.listed && !t.swept
	t.swept = t.listed
	return first
}

// get returns an object that exists or lately did, or nil.
func (t *table[T]) get(key string) *T {
	if e := t.entries[key]; e != nil {
		return e.value
	}
	return nil
}

// all yields the objects that exist.
func (t *table[T]) all(yield func(string, *T) bool) {
	for key, e := range t.entries {
		if !e.gone && !yield(key, e.value) {
			return
		}
	}
}
