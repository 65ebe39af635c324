package step

// Op is one operation in the trace of a pipeline-parallel run.
type Op struct {
	Rank    int
	Replica int // the rank's data-parallel replica
	Stage   int
	Step    int64
	Name    string // such as forward-compute or grads-reduce-scatter
	// Seq is its position among the rank's operations of that name in the step.
	Seq int
	// Start and Duration are in seconds. Within a step, all ranks use the same clock.
	Start, Duration float64
}

// FlightRecorderDump is what one rank's NCCL flight recorder held: the last operations that the rank had entered.
type FlightRecorderDump struct {
	Rank    int
	Groups  map[string]Group // by name
	Entries []FlightRecorderEntry
}

// Group is a process group: some ranks that run collectives together.
type Group struct {
	Description string
	Ranks       []int
}

// FlightRecorderEntry is one operation in a flight recorder's dump.
type FlightRecorderEntry struct {
	Group, Name string
	// Seq counts the operations of its group.
	Seq           int64
	P2P, Finished bool
	Time          int64 // Unix milliseconds
	Stack         string
}

// Link is the bandwidth that nccl-tests measured for one collective. It is the baseline that a run's bandwidth is
// compared with. Its JSON is public.
type Link struct {
	Collective string    `json:"collective"`
	Ranks      int       `json:"ranks"`
	Average    float64   `json:"average_bus_gbps" doc:"Over all rows, in place and out of place."`
	Peak       float64   `json:"peak_bus_gbps"`
	Rows       []LinkRow `json:"rows" doc:"Out of place."`
}

// LinkRow is the result for one size of message. Its bandwidths are in gigabytes a second, and are worked out from
// the time.
type LinkRow struct {
	Bytes     int64   `json:"bytes"`
	Time      float64 `json:"time_us"`
	Algorithm float64 `json:"algorithm_gbps"`
	Bus       float64 `json:"bus_gbps"`
}

// BusGBps returns the bus bandwidth to expect for messages of a size, or 0 if only larger ones were measured. It uses
// the largest row that is not larger, because bandwidth grows with size and a baseline should not ask too much.
func (l *Link) BusGBps(messageBytes float64) float64 {
	best := LinkRow{Bytes: -1}
	for _, row := range l.Rows {
		if float64(row.Bytes) <= messageBytes && row.Bytes > best.Bytes {
			best = row
		}
	}
	return best.Bus
}

// Profile summarises one trace of PyTorch's profiler. Its JSON is public.
type Profile struct {
	Rank        *int             `json:"rank"`
	World       *int             `json:"world_size"`
	GPU         *string          `json:"gpu"`
	Steps       map[string]int64 `json:"step_ns" doc:"By ProfilerStep#N, on the CPU's side."`
	Kernels     int              `json:"kernels"`
	NCCLKernels int              `json:"nccl_kernels"`
	Busy        int64            `json:"busy_ns" doc:"Time in which any kernel ran."`
	Compute     int64            `json:"compute_ns"`
	NCCL        int64            `json:"nccl_ns"`
	Exposed     int64            `json:"nccl_not_hidden_by_compute_ns"`
	Collectives map[string]int   `json:"collectives"`
}
