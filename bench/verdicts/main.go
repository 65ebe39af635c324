// Command verdicts measures how soon stragglers are named in simulated runs, and how often a rank of a healthy run
// is accused, beside a z-score rule. Every run is judged after every step.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
)

// slowSteps is how long a run goes on after its straggler has slowed down.
const slowSteps = 50

func main() {
	healthyRuns := flag.Int("healthy", 3000, "the number of healthy runs")
	healthySteps := flag.Int("steps", 200, "the number of steps in each healthy run")
	slowedRuns := flag.Int("slowed", 500, "the number of runs for each slowdown")
	seed := flag.Uint64("seed", 1_000_000, "the seed of the first run")
	flag.Parse()

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "runs\tcount\tgputally: named\tmedian steps\taccused another\tother verdict\t"+
		"z-score: named\taccused another")
	printRow(table, "healthy", trial{steps: *healthySteps}.repeat(*seed, *healthyRuns))
	for _, onset := range []int{0, 60} {
		for _, excess := range []float64{0.08, 0.07, 0.06, 0.05, 0.045} {
			slowed := trial{
				excess: excess,
				onset:  onset,
				steps:  onset + slowSteps,
			}
			name := fmt.Sprintf("%.1f%% from step %d", 100*excess, onset)
			printRow(table, name, slowed.repeat(*seed, *slowedRuns))
		}
	}
	_ = table.Flush() // There is nowhere else to report a failure to print.
}

func printRow(table io.Writer, name string, t tally) {
	fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\n", name, t.runs,
		len(t.delays), t.medianDelay(), t.accusedAnother, t.otherVerdict,
		t.peerNamed, t.peerAccusedAnother)
}
