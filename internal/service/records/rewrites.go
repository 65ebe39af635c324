package records

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/text/words"
)

type eventKey struct{ kind, id string }

// findRewrites describes each event that changes what the books had settled. It also refuses a
// fault that would replace the fault of a node for which the sender has no rights.
func (s *Service) findRewrites(ctx context.Context, records fleet.Records, rights access.Rights) ([]string, error) {
	events := slices.Collect(records.Events)
	versions, err := s.storedVersions(ctx, events)
	if err != nil {
		return nil, err
	}

	var rewrites []string
	maySend := rights.EventCheck()
	for _, event := range events {
		earlier := versions[eventKey{event.Kind, event.ID}]
		if event.Kind == fleet.KindFault {
			for _, version := range earlier {
				if err := maySend(version); err != nil {
					return nil, err
				}
			}
		}
		if change := event.ChangeFrom(earlier); change != "" {
			rewrites = append(rewrites, fmt.Sprintf("%s %.80s %s", event.Kind, event.ID, change))
		}
	}
	return rewrites, nil
}

// storedVersions returns the versions that the log already has of some events.
func (s *Service) storedVersions(ctx context.Context, events []fleet.Event) (map[eventKey][]fleet.Event, error) {
	ids := make([]string, len(events))
	for i, event := range events {
		ids[i] = event.ID
	}
	stored, err := s.options.Store.Versions(ctx, ids)
	if err != nil {
		return nil, err
	}
	versions := map[eventKey][]fleet.Event{}
	for _, version := range stored {
		key := eventKey{version.Kind, version.ID}
		versions[key] = append(versions[key], version)
	}
	return versions, nil
}

func describeRewrites(rewrites []string) string {
	const maxNamed = 20
	if len(rewrites) <= maxNamed {
		return strings.Join(rewrites, "; ")
	}
	return strings.Join(rewrites[:maxNamed], "; ") + "; and " + words.Count(len(rewrites)-maxNamed, "more change")
}
