package periods

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"maps"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Unlike events, stored activity is replaced in place when more samples arrive. A closed month therefore
// keeps its own copy of each node's days, filed under their digest.

var pinnedDays = store.Permanent[[]byte]{Kind: store.KindPinnedUsage}

// pinUsage files each node's days in a window, and returns their digests by node. If the closing then
// fails, the copies that are left do no harm.
func pinUsage(
	ctx context.Context, archive store.Archive, from usage.Source, window fleet.Span,
) (map[string]string, error) {
	digests := map[string]string{}
	var errPinning error
	errReading := from(window, func(node string, days []*usage.Day) {
		if errPinning == nil {
			digests[node], errPinning = pinDays(ctx, archive, days)
		}
	})
	return digests, cmp.Or(errReading, errPinning)
}

func pinDays(ctx context.Context, archive store.Archive, days []*usage.Day) (digest string, _ error) {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(days); err != nil {
		return "", err
	}
	packed := s2.Encode(nil, encoded.Bytes())
	digest = billing.DigestOf(packed)
	_, err := pinnedDays.Add(ctx, archive, digest, packed)
	return digest, err
}

// pinnedUsage returns the activity that a month was closed with.
func pinnedUsage(ctx context.Context, archive store.Archive, closing *billing.Closing) usage.Source {
	return func(window fleet.Span, visit func(string, []*usage.Day)) error {
		for _, node := range slices.Sorted(maps.Keys(closing.Pins.Usage)) {
			days, err := readDays(ctx, archive, closing.Pins.Usage[node])
			if err != nil {
				return err
			}
			if days == nil {
				return fmt.Errorf("the activity of %q that %s was closed with is missing or damaged",
					node, closing.Month)
			}
			days = slices.DeleteFunc(days, func(day *usage.Day) bool { return day.Span().Clip(window).Empty() })
			if len(days) > 0 {
				visit(node, days)
			}
		}
		return nil
	}
}

// readDays returns nil if the days are missing, or no longer have their digest.
func readDays(ctx context.Context, archive store.Archive, digest string) ([]*usage.Day, error) {
	var days []*usage.Day
	err := pinnedDays.Each(ctx, archive, digest, func(_ string, packed []byte) error {
		if billing.DigestOf(packed) != digest {
			return nil
		}
		encoded, err := s2.Decode(nil, packed)
		if err != nil {
			return err
		}
		return gob.NewDecoder(bytes.NewReader(encoded)).Decode(&days)
	})
	return days, err
}
