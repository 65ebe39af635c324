package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/text/words"
)

// Followers post events all day, so the audit log cannot list every post. It lists those that
// rewrite what the books had settled, or that change the capacity.

// rewrites describes the events of that kind. It also refuses a fault that would replace one of
// a node for which the sender may not speak.
func (s *Server) rewrites(ctx context.Context, records fleet.Records, sender access.Rights) ([]string, error) {
	events := slices.Collect(records.Events)
	ids := make([]string, len(events))
	for i, event := range events {
		ids[i] = event.ID
	}
	stored, err := s.Books.Versions(ctx, ids)
	if err != nil {
		return nil, err
	}
	versions := map[[2]string][]fleet.Event{}
	for _, version := range stored {
		key := [2]string{version.Kind, version.ID}
		versions[key] = append(versions[key], version)
	}

	var changes []string
	check := sender.EventCheck()
	for _, event := range events {
		earlier := versions[[2]string{event.Kind, event.ID}]
		for _, version := range earlier {
			if event.Kind == fleet.KindFault && check(version) != nil {
				return nil, check(version)
			}
		}
		if change := event.ChangeFrom(earlier); change != "" {
			changes = append(changes, fmt.Sprintf("%s %.80s %s", event.Kind, event.ID, change))
		}
	}
	return changes, nil
}

func describeRewrites(changes []string) string {
	const mostNamed = 20
	text := strings.Join(changes[:min(len(changes), mostNamed)], "; ")
	if len(changes) > mostNamed {
		text += "; and " + words.Count(len(changes)-mostNamed, "more change")
	}
	return text
}
