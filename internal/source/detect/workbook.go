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

// readWorkbook reads each sheet that is a table of jobs or nodes, and names those that are not.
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
		text, err := stream.Open(bytes.NewReader(sheet.CSV), 0)
		if err == nil {
			err = readSheet(text, options, part)
		}
		var problem fleet.Problem
		if err != nil && !errors.As(err, &problem) {
			problem = fleet.Problem{File: part.File, Message: err.Error()}
		}
		switch {
		case err == nil:
			mergeSheet(out, part)
		case part.Report.Records > 0:
			return problem // it is such a table, and leaving it out would lower the bill
		default:
			firstRefusal = cmp.Or(firstRefusal, error(problem))
			out.Warn("the sheet %.40q is left out: %s.", sheet.Name, problem.Message)
		}
	}
	if out.Kind == KindUnknown {
		return cmp.Or(firstRefusal, errors.New("the workbook is empty"))
	}
	return nil
}

func readSheet(text *stream.Text, options *source.Options, out *source.Result) error {
	for _, recognise := range []format{namedTable, sinfo, otherTable} {
		if read := recognise(text, options, out); read != nil {
			return read()
		}
	}
	return errors.New("it is no table of jobs or nodes")
}

func mergeSheet(out, part *source.Result) {
	out.Merge(part)
	out.Warnings = append(out.Warnings, part.Warnings...)
	if out.Kind == KindUnknown || part.Report.Attempts > 0 {
		out.Kind = part.Kind
		out.Columns = part.Columns
		out.Unused = part.Unused
	}
}
