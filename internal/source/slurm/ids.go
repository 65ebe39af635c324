package slurm

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// ids tells jobs from their steps. A step's id has a dot, unless a spreadsheet
// took the ids for numbers: it turns step 4101.0 into 4101, or job 4101 into
// 4101.0 or 4.101. What survives is that a step has no user and no partition.
type ids struct {
	user, partition int
	ownersShown     bool // jobs have both a user and a partition
	asNumbers       bool // jobs' own ids have a dot or a comma
}

func studyIDs(layout *table.Layout, idColumn int) ids {
	s := ids{user: layout.Column("user"), partition: layout.Column("partition")}
	var parent string
	rows := 0
	for row := range layout.Sample {
		if rows++; rows > 200 {
			break
		}
		id := row.Cell(idColumn)
		if s.unowned(row) {
			continue
		}
		before, after, _ := bytes.Cut(id, []byte("."))
		if parent == "" {
			_, err := literal.Counts.Rat(id)
			parent, s.asNumbers = string(before), err == nil && bytes.ContainsAny(id, ".,")
			s.ownersShown = len(row.Cell(s.user)) > 0 && len(row.Cell(s.partition)) > 0
		}
		// Steps that do have an owner were written by hand.
		if string(id) == parent && !strings.Contains(parent, ",") || string(after) == "batch" {
			s.asNumbers = false
		}
	}
	return s
}

func (s *ids) unowned(row *table.Row) bool {
	return len(row.Cell(s.user)) == 0 && len(row.Cell(s.partition)) == 0
}

// stepOf returns the id of the job that row is a step of, if it is one.
func (s *ids) stepOf(row *table.Row, id []byte) (parent []byte, isStep bool) {
	if dot := bytes.IndexByte(id, '.'); dot >= 0 {
		return id[:dot], !s.asNumbers || s.unowned(row)
	}
	return id, s.ownersShown && len(id) > 0 && s.unowned(row)
}

// plain undoes a spreadsheet's spelling of an id.
func (s *ids) plain(id []byte) []byte {
	if s.asNumbers && bytes.ContainsAny(id, ".,") {
		if n, err := literal.Counts.Scaled(id, 1); err == nil {
			return strconv.AppendInt(nil, n, 10)
		}
	}
	return id
}
