package store

import (
	"fmt"
	"time"
)

// Damage describes a file of samples that is not as it was written. It is also the error of any
// operation that needs that file. Its JSON is public.
type Damage struct {
	File  string    `json:"file" doc:"The file's path, relative to the samples folder of the data directory."`
	Table string    `json:"table"`
	From  time.Time `json:"from" doc:"The time of its first row."`
	To    time.Time `json:"to" doc:"The time of its last row."`
	Cause string    `json:"cause"`
}

// DamageRemedy says what to do about a Damage.
const DamageRemedy = "Put the file back from a backup, or give its rows up with `gputally tables set-aside`"

// Summary says what is wrong.
func (d Damage) Summary() string {
	return fmt.Sprintf("samples/%s, which has %s from %s to %s, is damaged: %s",
		d.File, d.Table, d.From.Format(time.RFC3339), d.To.Format(time.RFC3339), d.Cause)
}

func (d Damage) Error() string { return d.Summary() + ". " + DamageRemedy }

// SetAside describes a damaged file that was taken out of its table. Its JSON is public.
type SetAside struct {
	Damage
	Lost   string `json:"lost" enum:"nothing,raw_rows,all" doc:"What was lost: nothing, because the file was rebuilt; the raw rows but not their roll-up; or all that the file held."`
	KeptAs string `json:"kept_as,omitempty" doc:"Where the file is now, relative to the samples folder. It is left out if the file was missing, or could not be read."`
}

// The values of SetAside.Lost.
const (
	LostNothing = "nothing"
	LostRawRows = "raw_rows"
	LostAll     = "all"
)
