package ledger

import (
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// ClusterStatus says how fresh the records of a followed cluster are. Its JSON is public.
type ClusterStatus struct {
	Name       string   `json:"name"`
	Scheduler  string   `json:"scheduler"`
	Seen       *string  `json:"seen" doc:"Up to when its records are complete. Null if it has never answered."`
	Stale      bool     `json:"stale"`
	StaleSince *string  `json:"stale_since" doc:"The same as seen if the cluster is stale, and null otherwise."`
	Error      *string  `json:"error"`
	Warnings   []string `json:"warnings"`
}

// Clusters lists the clusters that are followed. Their errors and warnings name hosts and pods, so
// only a reader of all accounts gets those.
func Clusters(f *fleet.Fleet, zone *time.Location, scope fleet.Scope) []ClusterStatus {
	list := []ClusterStatus{}
	for i := range f.Feeds {
		list = append(list, statusOf(&f.Feeds[i], zone, scope))
	}
	return list
}

func statusOf(feed *fleet.Feed, zone *time.Location, scope fleet.Scope) ClusterStatus {
	status := ClusterStatus{
		Name:      feed.Cluster,
		Scheduler: feed.Scheduler,
		Stale:     feed.Stale,
		Warnings:  []string{},
	}
	if feed.Seen.Known() {
		status.Seen = new(feed.Seen.In(zone).Format(time.RFC3339))
	}
	if feed.Stale {
		status.StaleSince = status.Seen
	}
	if scope.All() {
		status.Error = OrNull(feed.Error)
		status.Warnings = append(status.Warnings, feed.Warnings...)
	}
	return status
}

// FeedWarnings says what the followers may have missed of a window. The result is never nil.
func FeedWarnings(f *fleet.Fleet, window fleet.Span, zone *time.Location, scope fleet.Scope) []string {
	warnings := messages{}
	for i := range f.Feeds {
		feed := &f.Feeds[i]
		status := statusOf(feed, zone, scope)
		cause := ""
		if status.Error != nil {
			cause = " (" + *status.Error + ")"
		} else if scope.All() {
			cause = " (its follower is silent)"
		}
		switch {
		case status.Seen == nil:
			warnings.addf("Cluster %s has not been read yet%s, so its jobs and nodes are missing.", status.Name, cause)
		case status.Stale && feed.Seen < window.To:
			warnings.addf("Cluster %s is stale since %s%s. Its jobs and nodes are shown as they were then.",
				status.Name, *status.Seen, cause)
		}
		for _, warning := range status.Warnings {
			warnings.addf("Cluster %s: %s", status.Name, warning)
		}
	}
	return warnings
}
