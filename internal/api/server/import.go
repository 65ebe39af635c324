package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/kernellog"
	stepfile "github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// Limits of one upload. Its records are in memory until they are committed.
const (
	maxImportBytes   = 16 << 30 // unpacked
	maxImportRecords = 10_000_000
	// maxNodes bounds what node lists, with their ranges of names, make a server hold.
	maxNodes    = 100_000
	uploadStall = time.Minute
	// maxImports bounds the memory that uploads take together, and maxUploads those that wait too.
	maxImports, maxUploads = 2, 32
)

const importPattern = "POST /api/v1/import"

// Imported is what became of a file.
type Imported struct {
	source.Report
	store.Appended
	Stored   int     `json:"samples_stored"`
	ID       *int64  `json:"import_id" doc:"By which it can be withdrawn. Null for samples and prices."`
	Proposed *string `json:"proposed_prices,omitempty" doc:"With propose_prices, the text of a price book that was not put in force."`
}

type importInput struct {
	Name      string   `query:"name" default:"upload" maxLength:"1024" doc:"The file's name, for messages."`
	Zone      string   `query:"tz" doc:"Of times that name no zone. Default: the server's."`
	Origin    string   `query:"origin" doc:"What times that are plain offsets count from."`
	Cluster   string   `query:"cluster" doc:"For a file that names none."`
	Columns   string   `query:"columns" doc:"Of a table that has no header, comma-separated."`
	Map       []string `query:"map,explode" doc:"FIELD=COLUMN, comma-separated."`
	Dates     string   `query:"dates" doc:"dmy, mdy or serial."`
	Decimal   string   `query:"decimal" doc:"point or comma."`
	Nodes     bool     `query:"nodes" doc:"The file is a node list."`
	Replace   bool     `query:"replace" doc:"Where the books have the same jobs at other times, as read in another zone, take those off the bill."`
	Propose   bool     `query:"propose_prices" doc:"Give a price book back, for a preview, if it would replace another."`
	Precision string   `query:"precision" doc:"Of the timestamps of samples: ns, us, ms or s. Default: the format's, or told from their size."`
	Node      string   `query:"node" doc:"For a kernel log, and for readings of GPUs that name none."`
	Time      string   `query:"time" doc:"For samples that have no timestamp. Default: now."`

	body   io.Reader
	length string
	digest hash.Hash // of what was read of the body
}

// Resolve takes the body as a stream, where huma would read it whole.
func (in *importInput) Resolve(ctx huma.Context) []error {
	in.digest = sha256.New()
	in.body = io.TeeReader(&upload{ctx}, in.digest)
	in.length = ctx.Header("Content-Length")
	return nil
}

// upload gives up on a client that stalls, since it holds one of few slots.
type upload struct{ ctx huma.Context }

func (u *upload) Read(p []byte) (int, error) {
	_ = u.ctx.SetReadDeadline(time.Now().Add(uploadStall)) // not every transport has deadlines
	n, err := u.ctx.BodyReader().Read(p)
	if errors.Is(err, io.EOF) {
		_ = u.ctx.SetReadDeadline(time.Time{})
	} else if err != nil {
		// Not wrapped: a broken upload is not a cut-off file whose start is worth keeping.
		err = errors.New("the upload broke off: " + err.Error())
	}
	return n, err
}

type importOutput struct{ Body Imported }

func (s *Server) addImport(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "import", Method: http.MethodPost, Path: "/api/v1/import", Security: needsToken,
		Summary:     "Load a file of jobs, nodes or samples, a kernel log, or a price book",
		Description: "The kind is told from the content, which may be gzipped. Records that cannot be read are listed, and the rest are kept. Importing a file again counts nothing twice.",
		RequestBody: &huma.RequestBody{Content: map[string]*huma.MediaType{
			"application/octet-stream": {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}},
		}},
	}, s.importFile)
}

func (s *Server) importFile(ctx context.Context, in *importInput) (*importOutput, error) {
	if size, err := fleet.ParseFixed(in.length, 0); err == nil && size > maxImportBytes {
		return nil, huma.NewError(http.StatusRequestEntityTooLarge, in.Name+": the file is larger than 16 GiB; split it")
	}
	sender := callerOf(ctx)
	options, err := s.readOptions(in.Zone, source.Flags{
		Origin: in.Origin, Cluster: cmp.Or(in.Cluster, sender.Cluster), Columns: in.Columns, Map: in.Map, Dates: in.Dates, Decimal: in.Decimal, Precision: in.Precision, Time: in.Time, Node: in.Node,
	})
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	options.WantNodes, options.MaxRecords = in.Nodes, maxImportRecords
	options.Now = s.now()
	defer s.uploads.Add(-1)
	if s.uploads.Add(1) > maxUploads {
		return nil, tryLater(huma.Error429TooManyRequests(store.ErrBusy.Error()))
	}
	select {
	case s.imports <- struct{}{}:
		defer func() { <-s.imports }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	file, stored, err := s.readUpload(ctx, in, options)
	if err != nil {
		return nil, err
	}
	imported := Imported{Report: file.Report, Stored: stored}
	switch {
	case file.PriceBook != nil && sender.Role != access.Admin:
		return nil, huma.Error403Forbidden(in.Name + ": this is a price book, which only an admin may import")
	case file.Kind == kernellog.Kind && sender.Cluster != "":
		return nil, huma.Error403Forbidden(in.Name + ": " + sender.Refusal(access.SendingSamples))
	case file.Kind == kernellog.Kind:
		if file.Records.Faults, err = kernellog.Faults(file, options); err != nil {
			return nil, huma.Error422UnprocessableEntity(err.Error())
		}
		imported.Report = file.Report // which now has the faults that were refused
		if err := s.recordFile(ctx, file, in.reading(options, nil), &imported); err != nil {
			return nil, err
		}
	case file.PriceBook != nil:
		imported.Proposed, err = s.importPrices(ctx, file.PriceBook, in)
	case !file.IsTelemetry && file.Training == nil:
		if err := s.recordFile(ctx, file, in.reading(options, noteOn(file)), &imported); err != nil {
			return nil, err
		}
	}
	if err != nil {
		return nil, s.failure(ctx, "recording the file", err)
	}
	s.announce(imported.Appended, file.Events)
	switch {
	case imported.Proposed != nil:
		noteInAudit(ctx, "not put in force: "+describePrices(file.PriceBook))
	case file.PriceBook != nil:
		noteInAudit(ctx, describePrices(file.PriceBook))
	default:
		noteInAudit(ctx, fmt.Sprintf("%s: %d added, %d known, %d samples, %d unreadable", file.Kind, imported.Added, imported.Known, stored, file.Unreadables))
	}
	return &importOutput{imported}, nil
}

// importPrices returns the text if it is only proposed.
func (s *Server) importPrices(ctx context.Context, text []byte, in *importInput) (*string, error) {
	s.settingPrices.Lock()
	defer s.settingPrices.Unlock()
	current, err := s.Books.Prices(ctx)
	if err != nil {
		return nil, err
	}
	if in.Propose && current != nil && !bytes.Equal(current, text) {
		return new(string(text)), nil
	}
	return nil, s.addPriceVersion(ctx, text, callerOf(ctx).String(), in.Name)
}

// readUpload stores samples as it reads them, since a file of them can be of any
// length. Its errors are ready for the client.
func (s *Server) readUpload(ctx context.Context, in *importInput, options source.Options) (_ *source.Result, stored int, _ error) {
	write := s.intake.Begin(ctx, ingest.File)
	defer write.Close()
	var refusal string // of what the caller's token may not send
	options.Samples.Open = func(file *source.Samples) (source.SampleWriter, error) {
		if s.Samples == nil {
			return nil, store.ErrNoSamples
		}
		if refusal = callerOf(ctx).Refusal(access.SendingSamples); refusal != "" {
			return nil, errors.New(refusal)
		}
		write.OnReject = file.Revoke
		return write, nil
	}
	options.Samples.DefaultTime = cmp.Or(options.Samples.DefaultTime, s.sampleTime())
	steps := s.newStepSink(ctx, write)
	steps.batch.IsImport = true
	options.Steps = func(number int, line *step.Line) error {
		if refusal = callerOf(ctx).Refusal(access.SendingSteps); refusal != "" {
			return fleet.Problem{Line: number, Message: refusal} // which ends the reading
		}
		return steps.add(number, line)
	}
	file, err := detect.Read(in.Name, in.body, maxImportBytes, options)
	if failed := steps.close(nil); file.Training != nil && failed != nil {
		return nil, 0, huma.NewError(s.stepsFailure(ctx, failed), in.Name+": "+failed.Error())
	} else if file.Training != nil && file.Kind != stepfile.Kind && file.Kind != stepfile.KindTable {
		return nil, 0, huma.Error422UnprocessableEntity(fmt.Sprintf("%s: this is %s, which the server does not keep; give it to `gputally diagnose`", in.Name, file.Kind))
	}
	file.Warnings = append(file.Warnings, steps.warnings()...)
	for cause, count := range file.Rejected {
		write.Count(cause, count)
	}
	switch {
	case refusal != "":
		return nil, 0, huma.Error403Forbidden(in.Name + ": " + refusal)
	case file.IsTelemetry && s.Samples == nil:
		return nil, 0, huma.Error501NotImplemented(err.Error())
	case write.Failure != nil:
		return nil, 0, s.sampleFailure(ctx, "storing the samples", fmt.Errorf("%s, after %s: %w", in.Name, words.Count(write.Stored, "sample"), write.Failure))
	case err != nil && write.Stored > 0:
		return nil, 0, huma.Error422UnprocessableEntity(fmt.Sprintf("%v. The %s before that are stored, and would not count twice", err, words.Count(write.Stored, "sample")))
	case err != nil:
		return nil, 0, huma.Error422UnprocessableEntity(err.Error())
	}
	return file, write.Stored, nil
}
