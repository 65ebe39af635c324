package ledger

import (
	"fmt"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// ClusterStatus says how fresh the records of a followed cluster are. Its JSON is public.
type ClusterStatus struct {
	Name       string   `json:"name"`
	Scheduler  string   `json:"scheduler"`
	Seen       *string  `json:"seen" doc:"Up to when its records are complete. Null if it has never answered."`
	Stale      bool     `json:"stale"`
	StaleSince *string  `json:"stale_since" doc:"Seen, if it is stale."`
	Error      *string  `json:"error"`
	Warnings   []string `json:"warnings"`
}

// Clusters lists those that are followed. Errors name hosts and pods, so only a
// reader of all accounts gets them.
func Clusters(f *fleet.Fleet, zone *time.Location, scope fleet.Scope) []ClusterStatus {
	list := []ClusterStatus{}
	for _, feed := range f.Feeds {
		status := ClusterStatus{Name: feed.Cluster, Scheduler: feed.Scheduler, Stale: feed.Stale, Warnings: []string{}}
		if feed.Seen.Known() {
			status.Seen = new(feed.Seen.In(zone).Format(time.RFC3339))
		}
		if feed.Stale {
			status.StaleSince = status.Seen
		}
		if scope.All() {
			status.Error, status.Warnings = orNull(feed.Error), append(status.Warnings, feed.Warnings...)
		}
		list = append(list, status)
	}
	return list
}

// FeedWarnings says what the followers may have missed of a window.
func FeedWarnings(f *fleet.Fleet, window fleet.Span, zone *time.Location, scope fleet.Scope) []string {
	warnings := []string{}
	for i, c := range Clusters(f, zone, scope) {
		cause := ""
		if c.Error != nil {
			cause = " (" + *c.Error + ")"
		} else if scope.All() {
			cause = " (its follower is silent)"
		}
		switch {
		case c.Seen == nil:
			warnings = append(warnings, fmt.Sprintf("Cluster %s has not been read yet%s, so its jobs and nodes are missing.", c.Name, cause))
		case c.Stale && f.Feeds[i].Seen < window.To:
			warnings = append(warnings, fmt.Sprintf("Cluster %s is stale since %s%s. Its jobs and nodes are shown as they were then.", c.Name, *c.Seen, cause))
		}
		for _, warning := range c.Warnings {
			warnings = append(warnings, "Cluster "+c.Name+": "+warning)
		}
	}
	return warnings
}
