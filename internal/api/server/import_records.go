package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// reading is how a file was read.
type reading struct {
	fleet.ImportEvent
	replace bool
	note    *store.Note
}

// reading is called once the body has been read.
func (in *importInput) reading(options source.Options, note *store.Note) reading {
	spelt := fmt.Sprintf("%q", []any{options.Zone.String(), in.Origin, options.Cluster, in.Columns, in.Map, in.Dates, in.Decimal, in.Node, strconv.FormatBool(in.Replace)})
	return reading{
		ImportEvent: fleet.ImportEvent{
			Digest:  hex.EncodeToString(in.digest.Sum(nil)),
			Options: billing.DigestOf([]byte(spelt)),
			Zone:    options.Zone.String(),
		},
		replace: in.Replace,
		note:    note,
	}
}

// recordFile keeps the records of a file of jobs, nodes or faults. Its errors are ready for the client.
func (s *Server) recordFile(ctx context.Context, file *source.Result, read reading, imported *Imported) error {
	wasUndated := dateNodes(&file.Records, s.now())
	if sender := callerOf(ctx); sender.Cluster != "" {
		check := sender.EventCheck()
		for event := range file.Events {
			if err := check(event); err != nil {
				return huma.Error403Forbidden(fmt.Sprintf("%s: %s %.80s: %v", file.File, event.Kind, event.ID, err))
			}
		}
	}

	s.recordingFile.Lock()
	defer s.recordingFile.Unlock()
	now, err := s.records.latest(ctx)
	if err != nil {
		return s.failure(ctx, "reading the books", err)
	}
	for _, earlier := range now.activeImports() {
		// The same undated list again is news: the nodes are still so, or are so again.
		if earlier.Digest == read.Digest && earlier.Options == read.Options && !wasUndated {
			imported.ID = &earlier.Number
			imported.Known = earlier.records
			return nil
		}
	}
	if err := cmp.Or(checkHostLists(file.Records), checkNodeCount(now.fleet, file)); err != nil {
		return huma.Error422UnprocessableEntity(file.File + ": " + err.Error())
	}
	replaced, refusal := s.otherReadings(now, file, read)
	if len(replaced) > 0 && !read.replace {
		return huma.Error409Conflict(file.File + ": " + refusal)
	}
	for _, a := range replaced {
		if err := callerOf(ctx).CheckCluster(a.Cluster); err != nil {
			return huma.Error403Forbidden(file.File + ": " + err.Error())
		}
		file.Records.Attempts = append(file.Records.Attempts, a.Withdrawn())
	}

	if err := s.appendFile(ctx, file, read, imported); err != nil {
		return s.failure(ctx, "recording the file", err)
	}
	return nil
}

// dateNodes dates a list by its arrival if, like sinfo's, it has no time.
func dateNodes(records *fleet.Records, now fleet.Time) (wasUndated bool) {
	for i := range records.Nodes {
		if node := &records.Nodes[i]; !node.Observed.Known() {
			node.Observed = now
			wasUndated = true
		}
	}
	for i := range records.Coverage {
		if coverage := &records.Coverage[i]; !coverage.To.Known() {
			coverage.To = now
		}
	}
	return wasUndated
}

func (s *Server) appendFile(ctx context.Context, file *source.Result, read reading, imported *Imported) error {
	read.Kind = file.Kind
	read.Unreadable = file.Unreadables
	if file.Span.To.Known() {
		read.Mentions = &file.Span
	}
	if read.note != nil && len(read.note.Warnings) > 0 {
		read.Noted = &read.note.Covers
	}
	// With an id of their own, the events that describe the file are always new, and so can be left out of the count.
	id, descriptions := rand.Text(), 1
	events := func(yield func(fleet.Event) bool) {
		if !yield(fleet.Event{Kind: fleet.KindImport, ID: id, Import: &read.ImportEvent}) {
			return
		}
		for event := range file.Events {
			if event.Coverage != nil {
				descriptions++
				event.ID = fmt.Sprint(id, "/", descriptions)
			}
			if !yield(event) {
				return
			}
		}
	}
	from := s.sourceOf(ctx)
	from.File = cmp.Or(file.File, "upload")
	appended, err := s.Books.Append(ctx, events, from, read.note)
	if err != nil {
		return err
	}
	imported.ID = &appended.Source
	imported.Known = appended.Known
	imported.Added = appended.Added - descriptions
	return nil
}

// otherReadings returns the attempts that the file would bill a second time, because it puts them at
// other times, and says so.
func (s *Server) otherReadings(now *snapshot, file *source.Result, read reading) (found []*fleet.Attempt, refusal string) {
	imports := map[int32]importedFile{}
	for _, earlier := range now.imports {
		imports[int32(earlier.Number)] = earlier
	}
	for known, fresh := range now.fleet.OtherReadings(file.Records.Attempts) {
		earlier := imports[known.Import]
		isShifted := earlier.Zone != read.Zone && fleet.IsZoneShift(fresh.Start.Sub(known.Start))
		if !isShifted && earlier.Digest != read.Digest {
			continue
		}
		found = append(found, known)
		if len(found) > 1 {
			continue
		}
		refusal = fmt.Sprintf("job %.80s starts at %s as read now, in the zone %s, but the books have it at %s",
			fresh.Label(), fresh.Start.Format(s.Zone), read.Zone, known.Start.Format(s.Zone))
		if earlier.Number != 0 {
			refusal += fmt.Sprintf(", from import %d (%s, in the zone %s)", earlier.Number, earlier.File, earlier.Zone)
		}
	}
	return found, fmt.Sprintf("%s. Nothing was recorded, since %s would be billed twice. Give the cluster's own zone with --tz or, if this reading is the right one, add --replace",
		refusal, words.Count(len(found), "job"))
}

// checkNodeCount refuses a list that would give the server more nodes than it can hold.
func checkNodeCount(known *fleet.Fleet, file *source.Result) error {
	if len(file.Records.Nodes) == 0 {
		return nil
	}
	present := map[[2]string]bool{}
	note := func(node fleet.Node) {
		if !node.To.Known() {
			present[[2]string{known.ClusterOf(node.Cluster), node.Name}] = true
		}
	}
	for _, versions := range known.Machines {
		note(versions[len(versions)-1])
	}
	before := len(present)
	for _, node := range file.Records.Nodes {
		note(node)
	}
	if len(present) > max(before, maxNodes) {
		return fmt.Errorf("with this list there would be more than %s, so nothing was recorded", words.Count(maxNodes, "node"))
	}
	return nil
}

// noteOn keeps what a statement from the file itself would have said about it.
func noteOn(file *source.Result) *store.Note {
	note := &store.Note{File: file.File, Covers: fleet.Span{From: fleet.NoTime, To: fleet.Forever}, Warnings: slices.Clone(file.Warnings)}
	if file.Span.To.Known() && len(file.Records.Nodes) == 0 {
		if note.Covers.To = file.Span.To + 1; !file.AllHistory {
			note.Covers.From = file.Span.From
		}
	}
	if file.Unreadables > 0 {
		note.Warnings = append(note.Warnings, fmt.Sprintf("%s: the bill may be low: %s could not be read when it was imported, the first at line %d.",
			file.File, words.Count(file.Unreadables, "record"), file.Problems[0].Line))
	}
	return note
}
