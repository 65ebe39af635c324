package store

import (
	"context"
	"encoding/json"
	"fmt"
)

// The types in this file give States and the Archive typed records. A record is stored as JSON,
// unless its type is []byte, which is stored as it is.

// Single is a kind of record of which there is at most one, such as the list of silences.
type Single[T any] struct{ Kind Kind }

// Get returns the record, or the zero value if there is none.
func (s Single[T]) Get(ctx context.Context, from StateReader) (record T, found bool, _ error) {
	records, err := Collection[T](s).All(ctx, from)
	if err != nil || len(records) == 0 {
		return record, false, err
	}
	return records[0], true, nil
}

// Set replaces the record.
func (s Single[T]) Set(ctx context.Context, in States, record T) error {
	return Collection[T](s).Put(ctx, in, "", record)
}

// Delete removes the record, if there is one.
func (s Single[T]) Delete(ctx context.Context, in States) error {
	return Collection[T](s).Delete(ctx, in, "")
}

// Collection is a kind of record with one for each key, such as the reviews of findings.
type Collection[T any] struct{ Kind Kind }

// All returns the records in the order of their keys.
func (c Collection[T]) All(ctx context.Context, from StateReader) ([]T, error) {
	return c.WithPrefix(ctx, from, "")
}

// WithPrefix returns the records whose keys start with prefix, in the order of their keys.
func (c Collection[T]) WithPrefix(ctx context.Context, from StateReader, prefix string) ([]T, error) {
	bodies, err := from.States(ctx, string(c.Kind)+prefix)
	if err != nil {
		return nil, err
	}
	records := make([]T, len(bodies))
	for i, body := range bodies {
		records[i], err = decodeRecord[T](body)
		if err != nil {
			return nil, fmt.Errorf("a record under %s is damaged: %w", c.Kind, err)
		}
	}
	return records, nil
}

// Put adds or replaces the record of a key.
func (c Collection[T]) Put(ctx context.Context, in States, key string, record T) error {
	body, err := encodeRecord(record)
	if err != nil {
		return err
	}
	return in.SetState(ctx, string(c.Kind)+key, body)
}

// Delete removes the record of a key, if there is one.
func (c Collection[T]) Delete(ctx context.Context, in States, key string) error {
	return in.SetState(ctx, string(c.Kind)+key, nil)
}

// Permanent is a kind of record that is written once and kept for good, such as a closed month.
type Permanent[T any] struct{ Kind Kind }

// Add stores a record. If the key is taken, it changes nothing.
func (p Permanent[T]) Add(ctx context.Context, in Archive, key string, record T) (added bool, _ error) {
	body, err := encodeRecord(record)
	if err != nil {
		return false, err
	}
	return in.File(ctx, string(p.Kind)+key, body)
}

// Each visits the records whose keys start with prefix, in the order of their keys.
func (p Permanent[T]) Each(
	ctx context.Context, from Archive, prefix string, visit func(key string, record T) error,
) error {
	return from.Filed(ctx, string(p.Kind)+prefix, func(name string, body []byte) error {
		record, err := decodeRecord[T](body)
		if err != nil {
			return fmt.Errorf("%s is damaged: %w", name, err)
		}
		return visit(name[len(p.Kind):], record)
	})
}

// All returns the records in the order of their keys.
func (p Permanent[T]) All(ctx context.Context, from Archive) ([]T, error) {
	var records []T
	err := p.Each(ctx, from, "", func(_ string, record T) error {
		records = append(records, record)
		return nil
	})
	return records, err
}

func encodeRecord[T any](record T) ([]byte, error) {
	if raw, isRaw := any(record).([]byte); isRaw {
		return raw, nil
	}
	return json.Marshal(record)
}

func decodeRecord[T any](body []byte) (T, error) {
	if raw, isRaw := any(body).(T); isRaw {
		return raw, nil
	}
	var record T
	err := json.Unmarshal(body, &record)
	return record, err
}
