package server

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/bus"
	"github.com/gputally/gputally/internal/store"
)

// ownTopic is what readers who are limited to an account hear of a topic.
func ownTopic(topic, account string) string { return topic + "/" + fleet.Fold(account) }

// announce tells live readers that the books have changed. How much is new is known only of all accounts.
func (s *Server) announce(appended store.Appended, events iter.Seq[fleet.Event]) {
	const topic = "events"
	if appended.Added == 0 {
		return
	} else if s.bus.Wanted(topic) {
		s.bus.Publish(fmt.Appendf(nil, `{"added":%d,"kind":%q}`, appended.Added, topic), topic)
	}
	if readers, _ := s.ownBus.Stats(); readers > 0 {
		topics := map[string]bool{}
		for event := range events {
			if event.Job != nil {
				topics[ownTopic(topic, s.Accounts.Apply(event).Job.Account)] = true
			}
		}
		s.ownBus.Publish(fmt.Appendf(nil, `{"added":null,"kind":%q}`, topic), slices.Collect(maps.Keys(topics))...)
	}
}

// subscribe's errors, but for those of the bus, are of a topic that the scope does not reach.
func (s *Server) subscribe(scope fleet.Scope, topics []string) (*bus.Reader, error) {
	if scope.All() {
		return s.bus.Subscribe(topics...)
	}
	offered, own := []string{"events", "verdict"}, []string{pulseTopic} // with none at all, it would get every one
	if len(topics) == 0 {
		topics = offered
	}
	for _, topic := range topics {
		if topic != pulseTopic && !slices.Contains(offered, topic) {
			return nil, errors.New("a token that is limited to accounts has the topics events, verdict and pulse")
		}
		for _, account := range scope.List() {
			own = append(own, ownTopic(topic, account))
		}
	}
	return s.ownBus.Subscribe(own...)
}

func (s *Server) closeBuses() {
	s.bus.Close()
	s.ownBus.Close()
}
