package slurm

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// idStyle tells the jobs of a dump from their steps.
//
// Normally only a step's id has a dot. But a spreadsheet may have taken the ids for numbers, and turned the step 4101.0
// into 4101, or the job 4101 into 4101.0 or 4.101. A step can then still be told by having no user and no partition.
type idStyle struct {
	userColumn, partitionColumn int
	// jobsHaveOwners is set if the jobs of this dump have both a user and a partition.
	jobsHaveOwners bool
	// formattedAsNumbers is set if the ids of the jobs themselves have a dot or a comma.
	formattedAsNumbers bool
}

// findIDStyle judges by the first row that has a user or a partition, and checks that against the following rows.
func findIDStyle(layout *table.Layout, idColumn int) idStyle {
	const maxRows = 200
	style := idStyle{userColumn: layout.Column("user"), partitionColumn: layout.Column("partition")}
	var firstJob string // its id, up to any dot
	rows := 0
	for row := range layout.Sample {
		rows++
		if rows > maxRows {
			break
		}
		if style.hasNoOwner(row) {
			continue
		}
		id := row.Cell(idColumn)
		beforeDot, afterDot, _ := bytes.Cut(id, []byte("."))
		if firstJob == "" {
			firstJob = string(beforeDot)
			style.formattedAsNumbers = isFormattedNumber(id)
			style.jobsHaveOwners = len(row.Cell(style.userColumn)) > 0 && len(row.Cell(style.partitionColumn)) > 0
		}
		// In a file that was written by hand, steps may have owners too. Their dots are then real, which shows when the
		// job appears with a plain id, or a step is called "batch".
		isPlainFirstJob := string(id) == firstJob && !strings.Contains(firstJob, ",")
		if isPlainFirstJob || string(afterDot) == "batch" {
			style.formattedAsNumbers = false
		}
	}
	return style
}

func isFormattedNumber(id []byte) bool {
	_, err := literal.Counts.Rat(id)
	return err == nil && bytes.ContainsAny(id, ".,")
}

func (s *idStyle) hasNoOwner(row *table.Row) bool {
	return len(row.Cell(s.userColumn)) == 0 && len(row.Cell(s.partitionColumn)) == 0
}

// stepOf reports whether row is a step, and returns the id of its job.
func (s *idStyle) stepOf(row *table.Row, id []byte) (jobID []byte, isStep bool) {
	if dot := bytes.IndexByte(id, '.'); dot >= 0 {
		return id[:dot], !s.formattedAsNumbers || s.hasNoOwner(row)
	}
	return id, s.jobsHaveOwners && len(id) > 0 && s.hasNoOwner(row)
}

// unformat undoes a spreadsheet's formatting of an id.
func (s *idStyle) unformat(id []byte) []byte {
	if !s.formattedAsNumbers || !bytes.ContainsAny(id, ".,") {
		return id
	}
	n, err := literal.Counts.Scaled(id, 1)
	if err != nil {
		return id
	}
	return strconv.AppendInt(nil, n, 10)
}
