package fleet

// ImportEvent is a server's own note in its log of events. It either comes first among the events of an imported
// file and describes that file, or, with Withdraws set, undoes an import. Its JSON is stored.
type ImportEvent struct {
	// Kind is the format of the file.
	Kind string `json:"kind,omitempty"`
	// Digest is the digest of the file's bytes, and Options is the digest of the options that it was read with.
	Digest  string `json:"digest,omitempty"`
	Options string `json:"options,omitempty"`
	// Zone is the time zone that the file was read in.
	Zone string `json:"zone,omitempty"`
	// Mentions runs from the first time in the file to the last.
	Mentions *Span `json:"mentions,omitempty"`
	// Noted is the time that the file's warnings are about.
	Noted *Span `json:"noted,omitempty"`
	// Unreadable is the number of records that could not be read.
	Unreadable int `json:"unreadable,omitempty"`

	// Withdraws is the number of the source whose events no longer count, and WaitReason says why.
	Withdraws int64  `json:"withdraws,omitempty"`
	Reason    string `json:"reason,omitempty"`
}
