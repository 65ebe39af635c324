package source

import (
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

// MaxListed is how many GPU records, and how many faults, a Report lists.
const MaxListed = 10_000

// ListGPU adds a record to the report. impossible counts its readings that were.
func (r *Result) ListGPU(line int, gpu device.GPU, impossible int) {
	if r.RejectedReadings += impossible; impossible > 0 {
		r.Remark(line, "readings that no GPU gives, such as a utilisation over 100%, were left out")
	}
	if len(r.Devices) < MaxListed {
		r.Devices = append(r.Devices, gpu)
	} else {
		r.Remark(line, "only the first 10,000 GPU records are listed")
	}
}

// AddGPU lists a record and stores its readings. bad says why some could not be read.
func (s *Samples) AddGPU(line int, gpu device.GPU, impossible int, bad error) error {
	if gpu.Node == nil && s.Node != "" {
		gpu.Node = &s.Node
	}
	if s.ListGPU(line, gpu, impossible); bad != nil {
		s.Reject(sample.Rejectf(line, sample.BadSyntax, "%v", bad))
	}
	rows, records := gpu.Rows(s.DefaultTime), s.Report.Records
	if len(rows) > 0 && gpu.Time == nil {
		s.Untimed++
	}
	if len(rows) > 0 && gpu.Identity() == "" {
		s.Remark(line, "readings have no time and name no GPU, so they cannot show how one was used; add timestamp and index to --query-gpu")
	}
	for i := range rows {
		rows[i].Line = line
		if err := s.Add(&rows[i]); err != nil {
			return err
		}
	}
	s.Report.Records = records + 1
	return nil
}
