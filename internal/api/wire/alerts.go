package wire

import "github.com/gputally/gputally/internal/service/alerting/alert"

// AlertList is the alerts: firing, then pending, then silenced, then those that were resolved in the last week.
type AlertList struct {
	Alerts    []alert.Alert          `json:"alerts"`
	Count     int                    `json:"alert_count" doc:"Before offset and limit."`
	Rules     []alert.RuleStatus     `json:"rules" doc:"Empty for a token that is limited to accounts, as are the receivers."`
	Receivers []alert.ReceiverStatus `json:"receivers"`
	Silences  []alert.Silence        `json:"silences" doc:"Those in force. Empty for a token that is limited to accounts."`
	Warnings  []string               `json:"warnings"`
}

// AlertTest asks what a rule would have done.
type AlertTest struct {
	Rule  alert.Definition `json:"rule" doc:"With only a name, it is the server's rule of that name."`
	Every string           `json:"every,omitempty" doc:"How often it is checked. Default: so that there are about 200 checks."`
}

// AlertReplay is what a rule would have fired. Nothing was sent.
type AlertReplay struct {
	Rule     string        `json:"rule"`
	From     string        `json:"from"`
	To       string        `json:"to"`
	Every    string        `json:"every_seconds"`
	Checks   int           `json:"checks"`
	Alerts   []alert.Alert `json:"alerts"`
	Warnings []string      `json:"warnings"`
}

// NewSilence names one alert, or else a rule, some labels or both.
type NewSilence struct {
	Alert  string            `json:"alert,omitempty" maxLength:"64" doc:"The alert's id."`
	Rule   string            `json:"rule,omitempty" maxLength:"100"`
	Labels map[string]string `json:"labels,omitempty" maxProperties:"20"`
	For    string            `json:"for,omitempty" doc:"Such as 2h or 7d. Default: until the alert resolves; for a rule or labels, a day."`
	Signature
}
