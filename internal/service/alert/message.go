package alert

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/text/words"
)

func (c *courier) address() string {
	const path = "/api/v2/alerts"
	if c.Type == Alertmanager && !strings.HasSuffix(c.URL.Path, path) {
		return c.URL.JoinPath(path).String()
	}
	return c.URL.String()
}

func (c *courier) message(news []notice, now time.Time) []byte {
	alerts := make([]Alert, len(news))
	for i, n := range news {
		alerts[i] = n.Alert
	}
	var message any = map[string]any{"receiver": c.Name, "alerts": alerts}
	switch c.Type {
	case Alertmanager:
		message = forAlertmanager(alerts, c.link, now)
	case Slack:
		message = map[string]any{"text": forSlack(alerts, c.link), "mrkdwn": false, "unfurl_links": false}
	}
	body, _ := json.Marshal(message) // plain values
	return body
}

type postable struct {
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
	Link        string            `json:"generatorURL,omitempty"`
}

func forAlertmanager(alerts []Alert, link string, now time.Time) (all []postable) {
	for _, a := range alerts {
		p := postable{map[string]string{}, map[string]string{"summary": a.Summary, "description": a.Description}, *a.FiredAt, now.Add(leasedFor).UTC(), link}
		maps.Copy(p.Labels, a.Labels)
		// Labels are all that Alertmanager tells alerts apart by.
		if p.Labels["alertname"], p.Labels["severity"] = a.Rule, a.Severity; a.Finding != nil {
			p.Labels["finding"] = *a.Finding
		}
		if a.ResolvedAt != nil {
			p.EndsAt = *a.ResolvedAt
		}
		// An alert's end is all that stops Alertmanager from repeating it.
		if a.State == Silenced {
			p.EndsAt = now.UTC()
			p.Annotations["summary"] = "Silenced, and not resolved: " + a.Summary
		}
		all = append(all, p)
	}
	return all
}

// slackText keeps a job's name from becoming a link or a mention. Mattermost needs no brackets for one.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u2060", "](", "]\u2060(")

func forSlack(alerts []Alert, link string) string {
	const most = 15
	var lines []string
	for _, a := range alerts[:min(len(alerts), most)] {
		line := fmt.Sprintf("%s %s", strings.ToUpper(a.State), a.Rule)
		if a.Account != nil {
			line += " for " + *a.Account
		}
		if line += ": " + a.Summary; a.State == Firing && a.Description != "" {
			line += " " + a.Description
		}
		lines = append(lines, slackText.Replace(fmt.Sprintf("%.500s", words.Printable(line))))
	}
	if len(alerts) > most {
		lines = append(lines, fmt.Sprintf("And %d more; `gputally alerts` lists them.", len(alerts)-most))
	}
	return strings.TrimSpace(strings.Join(append(lines, link), "\n"))
}
