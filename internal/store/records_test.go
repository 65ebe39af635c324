package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// memory implements States and Archive with one map.
type memory map[string][]byte

func (m memory) SetState(_ context.Context, name string, body []byte) error {
	if body == nil {
		delete(m, name)
	} else {
		m[name] = body
	}
	return nil
}

func (m memory) States(ctx context.Context, prefix string) ([][]byte, error) {
	var bodies [][]byte
	err := m.Filed(ctx, prefix, func(_ string, body []byte) error {
		bodies = append(bodies, body)
		return nil
	})
	return bodies, err
}

func (m memory) File(_ context.Context, name string, body []byte) (bool, error) {
	if _, taken := m[name]; taken {
		return false, nil
	}
	m[name] = body
	return true, nil
}

func (m memory) Filed(_ context.Context, prefix string, visit func(string, []byte) error) error {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		if err := visit(name, m[name]); err != nil {
			return err
		}
	}
	return nil
}

type review struct {
	Note string `json:"note"`
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestSingleIsStoredUnderItsKind(t *testing.T) {
	ctx := t.Context()
	books := memory{}
	silences := Single[[]string]{KindSilences}

	must(t, silences.Set(ctx, books, []string{"old"}), silences.Set(ctx, books, []string{"new"}))
	if got := fmt.Sprintf("%s", books); got != `map[silences:["new"]]` {
		t.Errorf("stored %s", got)
	}
	if got, found, err := silences.Get(ctx, books); err != nil || !found || !slices.Equal(got, []string{"new"}) {
		t.Errorf("got %v, %t, %v", got, found, err)
	}

	must(t, silences.Delete(ctx, books))
	if got, found, err := silences.Get(ctx, books); err != nil || found || got != nil {
		t.Errorf("after deleting, got %v, %t, %v", got, found, err)
	}
}

func TestCollectionKeepsOneRecordForEachKey(t *testing.T) {
	ctx := t.Context()
	books := memory{"token/a": []byte("another kind")}
	reviews := Collection[review]{KindReviews}
	must(t,
		reviews.Put(ctx, books, "b1", review{"replaced"}),
		reviews.Put(ctx, books, "b1", review{"second"}),
		reviews.Put(ctx, books, "a1", review{"first"}),
		reviews.Put(ctx, books, "b2", review{"deleted"}),
		reviews.Delete(ctx, books, "b2"),
	)
	if got := string(books["review/a1"]); got != `{"note":"first"}` {
		t.Errorf("stored %s", got)
	}
	for prefix, want := range map[string][]review{"": {{"first"}, {"second"}}, "b": {{"second"}}, "c": nil} {
		if got, err := reviews.WithPrefix(ctx, books, prefix); err != nil || !slices.Equal(got, want) {
			t.Errorf("prefix %q: got %v, %v, want %v", prefix, got, err, want)
		}
	}
}

func TestPermanentRecordsNeverChange(t *testing.T) {
	ctx := t.Context()
	books := memory{}
	closings := Permanent[int]{KindClosings}
	for _, step := range []struct {
		key   string
		value int
		added bool
	}{{"2026-11", 2, true}, {"2026-11", 9, false}, {"2025-01", 1, true}} {
		if added, err := closings.Add(ctx, books, step.key, step.value); err != nil || added != step.added {
			t.Errorf("%+v: added %t, %v", step, added, err)
		}
	}
	if all, err := closings.All(ctx, books); err != nil || !slices.Equal(all, []int{1, 2}) {
		t.Errorf("got %v, %v", all, err)
	}

	visited := map[string]int{}
	must(t, closings.Each(ctx, books, "2026", func(key string, value int) error {
		visited[key] = value
		return nil
	}))
	if !maps.Equal(visited, map[string]int{"2026-11": 2}) {
		t.Errorf("visited %v", visited)
	}
}

func TestBytesAreStoredAsTheyAre(t *testing.T) {
	books := memory{}
	state := Single[[]byte]{KindRecorder}
	must(t, state.Set(t.Context(), books, []byte("\xff not JSON")))
	got, _, err := state.Get(t.Context(), books)
	if err != nil || string(got) != "\xff not JSON" || string(books["recorder"]) != "\xff not JSON" {
		t.Errorf("got %q, %v from %q", got, err, books)
	}
}

func TestDamagedRecordsAreErrors(t *testing.T) {
	books := memory{"review/a": []byte("{"), "period/2026-11": []byte("{")}
	_, err := Collection[review]{KindReviews}.All(t.Context(), books)
	if !strings.Contains(fmt.Sprint(err), "under review/ is damaged") {
		t.Error(err)
	}
	_, err = Permanent[review]{KindClosings}.All(t.Context(), books)
	if !strings.Contains(fmt.Sprint(err), "period/2026-11 is damaged") {
		t.Error(err)
	}
}
