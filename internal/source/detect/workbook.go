package detect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/source/workbook"
)

// readWorkbook reads each sheet that is a table of jobs or nodes, and names the others in warnings.
func readWorkbook(in io.Reader, options *source.Options, out *source.Result) error {
	sheets, err := workbook.Read(in)
	if err != nil {
		return err
	}
	out.Layout = append(out.Layout, "Excel workbook")
	var firstRefusal error
	for _, sheet := range sheets {
		part := out.Part()
		part.File = fmt.Sprintf("%s[%s]", out.File, sheet.Name)
		err := readSheet(sheet, options, part)
		if err == nil {
			mergeSheet(out, part)
			continue
		}
		problem, isProblem := errors.AsType[fleet.Problem](err)
		if !isProblem {
			problem = fleet.Problem{File: part.File, Message: err.Error()}
		}
		if part.Report.Records > 0 {
			return problem // the sheet does hold records, so leaving it out would lower the bill
		}
		if firstRefusal == nil {
			firstRefusal = problem
		}
		out.Warn("the sheet %.40q is left out: %s.", sheet.Name, problem.Message)
	}
	if out.Kind == KindUnknown {
		return cmp.Or(firstRefusal, errors.New("the workbook is empty"))
	}
	return nil
}

func readSheet(sheet workbook.Sheet, options *source.Options, out *source.Result) error {
	text, err := stream.Open(bytes.NewReader(sheet.CSV), 0)
	if err != nil {
		return err
	}
	read := bestMatch(tableFormats, newFile(text, options))
	if read == nil {
		return errors.New("it is not a table of jobs or nodes")
	}
	return read(out)
}

// mergeSheet adds a sheet to its workbook. The workbook takes its kind and columns from the last sheet that has jobs,
// or else from the first that was read.
func mergeSheet(out, part *source.Result) {
	out.Merge(part)
	out.Warnings = append(out.Warnings, part.Warnings...)
	if out.Kind == KindUnknown || part.Report.Attempts > 0 {
		out.Kind = part.Kind
		out.Columns = part.Columns
		out.Unused = part.Unused
	}
}
