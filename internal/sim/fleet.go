package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Cluster is the name of every simulated cluster.
const Cluster = "simulated"

// Config describes a fleet. Equal ones give equal fleets.
type Config struct {
	Seed uint64
	// Nodes are how many the pools h100, a100 and shared have.
	Nodes [3]int
	// PodNodes are how many the pool pods has. They have no agent.
	PodNodes int
	// Open is when jobs are submitted.
	Open fleet.Span
	// Trouble is the part of the jobs that lose time.
	Trouble float64
	// Pace shortens jobs: 2 is half as long, and twice as many. Default: 1.
	Pace float64
	// Showcase, if it is not 0, is a moment at which most kinds of trouble are to be going on.
	Showcase fleet.Time
	// Cell numbers nodes and jobs apart from those of other cells, so that many small fleets make a large one.
	Cell int
}

// Fleet is a cluster under a scheduler with queues and quotas. It is not safe for concurrent use.
type Fleet struct {
	Config
	random *rand.Rand
	pools  []*pool
	// lemon is a GPU that runs hot, and slows many of the runs that get it.
	lemon *gpu
	// flaky is a node that loses GPUs more often than the others.
	flaky *node
	// mute is one whose agent is down around the showcase.
	mute *node

	clock            fleet.Time
	jobs             int
	attempts         []*attempt // in order of submission
	waiting, running []*attempt
	outages          []outage
	toShow           []trouble
}

type pool struct {
	name, model  string
	cents        int64 // for a GPU-hour
	costCents    int64
	gib, watts   int
	gpusEach     int
	sizes        []fleet.Share // that jobs ask for, each as likely
	nodes        []*node
	nextArrival  fleet.Time
	meanJobHours float64
	// hasPods makes a job a pod on each of its nodes, whose only telemetry is dcgm-exporter's.
	hasPods bool
}

type node struct {
	name string
	pool *pool
	gpus []*gpu
	// downUntil is when it next takes jobs.
	downUntil fleet.Time
}

type gpu struct {
	node  *node
	index int
	uuid  string
	free  fleet.Share
}

// outage is a node that is drained, because one of its GPUs is gone.
type outage struct {
	*gpu
	fleet.Span
}

// team has an account and a queue of its name.
type team struct {
	name string
	// weight is its part of the jobs, and quota of the GPUs, in percent.
	weight, quota int
	works         []string
}

var teams = []*team{
	{"language", 36, 70, []string{"pretrain", "sft", "reward-model", "distil"}},
	{"vision", 26, 55, []string{"detector", "segment", "diffusion", "clip"}},
	{"speech", 16, 45, []string{"asr", "tts", "diarise"}},
	{"robotics", 13, 45, []string{"policy", "grasp", "world-model"}},
	{"platform", 9, 45, []string{"eval", "embed", "quantise"}},
}

// NewFleet returns one at the start of config.Open, with no jobs.
func NewFleet(config Config) *Fleet {
	const one = fleet.OneGPU
	f := &Fleet{Config: config, random: rand.New(rand.NewPCG(config.Seed, 7)), clock: config.Open.From, pools: []*pool{
		{name: "h100", model: "NVIDIA H100 80GB HBM3", cents: 320, costCents: 230, gib: 80, watts: 700, gpusEach: 8, meanJobHours: 9, sizes: []fleet.Share{one, 4 * one, 8 * one, 8 * one, 8 * one, 16 * one}},
		{name: "a100", model: "NVIDIA A100-SXM4-80GB", cents: 180, costCents: 110, gib: 80, watts: 400, gpusEach: 8, meanJobHours: 6, sizes: []fleet.Share{one, one, 2 * one, 4 * one, 4 * one, 8 * one}},
		{name: "shared", model: "NVIDIA L40S", cents: 110, costCents: 70, gib: 48, watts: 350, gpusEach: 4, meanJobHours: 10, sizes: []fleet.Share{one / 4, one / 4, one / 2}},
		{name: "pods", model: "NVIDIA L4", cents: 60, costCents: 40, gib: 24, watts: 72, gpusEach: 4, meanJobHours: 4, sizes: []fleet.Share{4 * one, 4 * one, 8 * one, 12 * one}, hasPods: true},
	}}
	if f.jobs = config.Cell * 1_000_000; f.Pace == 0 {
		f.Pace = 1
	}
	nodeCounts := append(config.Nodes[:], config.PodNodes)
	for i, p := range f.pools {
		for number := range nodeCounts[i] {
			n := &node{name: fmt.Sprintf("sim-%s-%02d", p.name, config.Cell*cellNodes+number+1), pool: p}
			for index := range p.gpusEach {
				n.gpus = append(n.gpus, &gpu{n, index, fmt.Sprintf("GPU-%08x-0000-4000-8000-%04x%04x%04x", f.random.Uint32(), i, number, index), one})
			}
			p.nodes = append(p.nodes, n)
		}
		p.sizes = slices.DeleteFunc(p.sizes, func(size fleet.Share) bool { return size > p.gpus() })
		p.nextArrival = f.clock
	}
	f.pools = slices.DeleteFunc(f.pools, func(p *pool) bool { return len(p.nodes) == 0 })
	f.lemon = pick(f.random, pick(f.random, f.pools[0].nodes).gpus)
	watched := slices.DeleteFunc(slices.Clone(f.pools), func(p *pool) bool { return p.hasPods })
	f.flaky = pick(f.random, watched[len(watched)/2].nodes)
	if config.Showcase != 0 {
		f.toShow, f.mute = []trouble{straggler, hang, idle, hardwareFault, inputStall}, watched[len(watched)-1].nodes[0]
	}
	return f
}

func (p *pool) gpus() fleet.Share { return fleet.Share(len(p.nodes)*p.gpusEach) * fleet.OneGPU }

func (f *Fleet) gpus() (all fleet.Share) {
	for _, p := range f.pools {
		all += p.gpus()
	}
	return all
}

func (f *Fleet) quota(t *team) fleet.Share {
	return max(f.gpus()/fleet.OneGPU*fleet.Share(t.quota)/100, 16) * fleet.OneGPU
}

// statedQuota is the one that the queue reports. That of the largest team is not enforced, and is mostly exceeded.
func (f *Fleet) statedQuota(t *team) fleet.Share {
	if t == teams[0] {
		return f.guaranteed(t) / fleet.OneGPU / 2 * fleet.OneGPU
	}
	return f.quota(t)
}

func (f *Fleet) guaranteed(t *team) fleet.Share {
	return f.gpus() / fleet.OneGPU * fleet.Share(t.weight) / 100 * fleet.OneGPU
}

// Prices returns the YAML of the fleet's price book.
func (f *Fleet) Prices() string {
	book := "# Simulated prices.\ncurrency: USD\nprices:\n"
	for _, p := range f.pools {
		book += fmt.Sprintf("  - {model: %s, rate: %d.%02d, cost: %d.%02d}\n", p.model, p.cents/100, p.cents%100, p.costCents/100, p.costCents%100)
	}
	return book
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// between is a whole number of seconds, as schedulers have them.
func (f *Fleet) between(least, most fleet.Millis) fleet.Millis {
	return (least + fleet.Millis(f.random.Int64N(int64(most-least)+1))) / fleet.Second * fleet.Second
}

// noise is from -1 to 1, and depends on nothing but its arguments and the seed, so that it does not
// matter in which pieces the time is asked for.
func (f *Fleet) noise(a, b, c int64) float64 {
	x := f.Seed
	for _, part := range [...]int64{a, b, c} {
		x = (x ^ uint64(part)) * 0x9e3779b97f4a7c15
		x ^= x >> 29
	}
	return float64(x*0xbf58476d1ce4e5b9>>11)/(1<<52) - 1
}
