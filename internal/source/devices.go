package source

import (
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

// MaxListed is how many GPU records, and how many faults, a Report lists.
const MaxListed = 10_000

// ListGPU adds the record of a GPU to the report. The count says how many of its readings were impossible.
func (r *Result) ListGPU(line int, gpu device.GPU, impossible int) {
	r.RejectedReadings += impossible
	if impossible > 0 {
		r.Remark(line, "readings that no GPU gives, such as a utilisation over 100%, were left out")
	}
	if len(r.Devices) >= MaxListed {
		r.Remark(line, "only the first 10,000 GPU records are listed")
		return
	}
	r.Devices = append(r.Devices, gpu)
}

// AddGPU lists the record of a GPU and stores its readings. If some could not be read, unreadable says why.
func (s *Samples) AddGPU(line int, gpu device.GPU, impossible int, unreadable error) error {
	if gpu.Node == nil && s.Node != "" {
		gpu.Node = &s.Node
	}
	s.ListGPU(line, gpu, impossible)
	if unreadable != nil {
		s.Reject(sample.Rejectf(line, sample.BadSyntax, "%v", unreadable))
	}

	rows := gpu.Rows(s.DefaultTime)
	if len(rows) > 0 && gpu.Time == nil {
		s.Untimed++
	}
	if len(rows) > 0 && gpu.Identity() == "" {
		s.Remark(line, "readings have no time and name no GPU, so they cannot show how one was used; "+
			"add timestamp and index to --query-gpu")
	}
	// Add counts each row as a record, but all of these come from one record of the file.
	recordsBefore := s.Report.Records
	for i := range rows {
		rows[i].Line = line
		if err := s.Add(&rows[i]); err != nil {
			return err
		}
	}
	s.Report.Records = recordsBefore + 1
	return nil
}
