package fleet

// ImportEvent is the first event of an imported file or, with Withdraws, the undoing of one. Its JSON is stored.
type ImportEvent struct {
	Kind string `json:"kind,omitempty"`
	// Digest is that of the file's bytes, and Options that of how it was read.
	Digest  string `json:"digest,omitempty"`
	Options string `json:"options,omitempty"`
	Zone    string `json:"zone,omitempty"`
	// Mentions runs from the first time in the file to the last, and Noted is the time that its warnings are about.
	Mentions *Span `json:"mentions,omitempty"`
	Noted    *Span `json:"noted,omitempty"`
	// Unreadable counts the records that could not be read.
	Unreadable int `json:"unreadable,omitempty"`

	// Withdraws is the number of the source whose events no longer count.
	Withdraws int64  `json:"withdraws,omitempty"`
	Reason    string `json:"reason,omitempty"`
}
