package step

// Op is one operation of a pipeline trace. Times are seconds, on one clock within a step.
type Op struct {
	Rank, Replica, Stage int
	Step                 int64
	Name                 string // such as forward-compute or grads-reduce-scatter
	// Seq is its place among the rank's operations of that name in the step.
	Seq             int
	Start, Duration float64
}

// Dump is what one rank's NCCL flight recorder held.
type Dump struct {
	Rank    int
	Groups  map[string]Group // by name
	Entries []Entry
}

// Group is a process group.
type Group struct {
	Description string
	Ranks       []int
}

// Entry is an operation that a rank had entered.
type Entry struct {
	Group, Name   string
	Seq           int64
	P2P, Finished bool
	Time          int64 // Unix milliseconds
	Stack         string
}

// Link is what nccl-tests measured. Its JSON is public.
type Link struct {
	Collective string    `json:"collective"`
	Ranks      int       `json:"ranks"`
	Average    float64   `json:"average_bus_gbps" doc:"Over all rows, in place and out of place."`
	Peak       float64   `json:"peak_bus_gbps"`
	Rows       []LinkRow `json:"rows" doc:"Out of place."`
}

// LinkRow is one size of message. Bandwidths are gigabytes a second, worked out from the time.
type LinkRow struct {
	Bytes     int64   `json:"bytes"`
	Time      float64 `json:"time_us"`
	Algorithm float64 `json:"algorithm_gbps"`
	Bus       float64 `json:"bus_gbps"`
}

// BusGBps returns the bandwidth for messages of a size: that of the largest row which is
// no larger, since bandwidth grows with size and a baseline should not ask too much.
func (l *Link) BusGBps(bytes float64) (gbps float64) {
	var best int64 = -1
	for _, row := range l.Rows {
		if float64(row.Bytes) <= bytes && row.Bytes > best {
			best, gbps = row.Bytes, row.Bus
		}
	}
	return gbps
}

// Profile sums up a PyTorch profiler trace. Its JSON is public.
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
