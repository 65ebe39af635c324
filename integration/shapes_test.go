//go:build integration

package integration

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gputally/gputally/internal/training/diagnose"
)

var frameworks = flag.Bool("frameworks", false, "add the slower tests of training, which need transformers and Lightning")

// shortHang keeps the pauses and stops of these tests short.
const shortHang = "--hang 4s"

// onlyWithFrameworks marks a test that `make frameworks` runs, and for which CI has no time.
func onlyWithFrameworks(t *testing.T) {
	if !*frameworks {
		t.Skip("run by `make frameworks`")
	}
}

// shape is a training script and the loop in it.
type shape struct {
	script, name string
	ranks        int
}

func (s shape) command(t *testing.T, folder, flags string) []string {
	t.Setenv("PYTHONDONTWRITEBYTECODE", "1")
	return slices.Concat(
		[]string{python(t, "torchrun"), "--nproc-per-node", fmt.Sprint(s.ranks), "--master-addr", "127.0.0.1", "--master-port", freePort(t)},
		[]string{"testdata/" + s.script + ".py", s.name, "--folder", folder},
		strings.Fields(flags),
	)
}

// train runs it to its end, and fails if a hang was called on the way.
func (s shape) train(t *testing.T, folder, flags string) *training {
	r := startTraining(t, shortHang, s.command(t, folder, flags)...)
	r.ends("exit status 0")
	if said := r.said.String(); strings.Contains(said, "stuck") || strings.Contains(said, "gputally: warning") {
		t.Error("there was an alarm")
	}
	return r
}

// stop runs it until the hang is called, cancels it, and returns the verdict on its files.
func (s shape) stop(t *testing.T, flags, verdict string) diagnose.Report {
	r := startTraining(t, shortHang, s.command(t, t.TempDir(), flags)...)
	r.says("the run is stuck")
	check(t, r.Process.Signal(syscall.SIGTERM))
	r.ends("exit status 1")
	wantText(t, r.said.String(), "gputally: Rank 1 on ")
	return r.wantVerdict(verdict)
}

func (r *training) wantVerdict(want string) diagnose.Report {
	r.t.Helper()
	return wantVerdict(r.t, want, append(strings.Fields(shortHang), r.out)...)
}

var (
	tensorParallel = shape{"shapes", "tensor", 2}
	twoDimensions  = shape{"shapes", "mesh", 4}
	pipeline       = shape{"shapes", "pipeline", 3}
	frozenParts    = shape{"shapes", "frozen", 2}
	evaluations    = shape{"shapes", "evaluates", 2}
	uploads        = shape{"shapes", "pauses", 2}
	rollouts       = shape{"shapes", "rollouts", 2}
	huggingFace    = shape{"trainers", "huggingface", 2}
	lightning      = shape{"trainers", "lightning", 2}
)

func TestShapesARankThatIsSlowAndThenStops(t *testing.T) {
	for _, s := range []shape{tensorParallel, twoDimensions, frozenParts, huggingFace, lightning} {
		t.Run(s.name, func(t *testing.T) {
			if s.script == "trainers" || s == tensorParallel {
				onlyWithFrameworks(t)
			}
			stopAt := 24
			if s == huggingFace {
				stopAt = 45
			}
			report := s.stop(t, fmt.Sprint("--slow --stop ", stopAt), "hang [1] forward")
			// A busy machine can make collectives slow too, which accuses no rank.
			accusing := slices.DeleteFunc(report.Others, func(f diagnose.RunFinding) bool { return len(f.Culprits) == 0 })
			if len(accusing) != 1 {
				t.Fatalf("%+v", accusing)
			}
			slow := accusing[0]
			if got := fmt.Sprint(slow.Verdict, " ", slow.Culprits, " ", shown(slow.Phase)); got != "rank [1] forward" {
				t.Error(got, slow.Summary)
			}
		})
	}
}

func TestShapesAStageThatStops(t *testing.T) {
	pipeline.stop(t, "--stop 30", "hang [1] forward")
}

func TestShapesAStageOfAHandmadePipelineStops(t *testing.T) {
	onlyWithFrameworks(t)
	shape{"shapes", "handmade", 4}.stop(t, "--stop 10", "hang [1] other")
}

func TestShapesUnequalStages(t *testing.T) {
	for _, name := range []string{"unequal", "handmade"} {
		t.Run(name, func(t *testing.T) {
			if name == "handmade" {
				onlyWithFrameworks(t)
			}
			report := shape{"shapes", name, 3}.train(t, t.TempDir(), "").wantVerdict("stage [2] null")
			if *report.Stage != 2 {
				t.Error("the stage is", *report.Stage)
			}
		})
	}
}

func TestShapesARankThatStopsInEvaluation(t *testing.T) {
	t.Run("second", func(t *testing.T) {
		report := evaluations.stop(t, "--stop 25", "hang [1] eval")
		wantText(t, strings.Join(report.Evidence, " "), "An evaluation has taken at most")
	})
	t.Run("first", func(t *testing.T) {
		onlyWithFrameworks(t)
		evaluations.stop(t, "--stop 12", "hang [1] eval")
	})
	t.Run("huggingface", func(t *testing.T) {
		onlyWithFrameworks(t)
		huggingFace.stop(t, "--stop 25", "hang [1] eval")
	})
}

func TestShapesPausesAreNoHangs(t *testing.T) {
	for _, s := range []shape{uploads, rollouts} {
		t.Run(s.name, func(t *testing.T) {
			report := s.train(t, t.TempDir(), "").wantVerdict("none [] null")
			if report.Goodput.Hung != "0" {
				t.Errorf("%+v", report.Goodput)
			}
		})
	}
}

func TestShapesAnAlarmIsTakenBackWhenTheRunGoesOn(t *testing.T) {
	r := startTraining(t, shortHang, shape{"shapes", "stall", 2}.command(t, t.TempDir(), "")...)
	r.ends("exit status 0")
	wantText(t, r.said.String(), "the run is stuck", "The run went on, so that was no hang")
	report := r.wantVerdict("none [] null")
	if report.Goodput.Hung != "0" || number(t, report.Goodput.Unknown) < 10 {
		t.Errorf("%+v", report.Goodput)
	}
}

func TestShapesARankThatLogsInEveryTenthStep(t *testing.T) {
	report := shape{"shapes", "logs", 3}.train(t, t.TempDir(), "").wantVerdict("rank [0] other")
	wantText(t, report.Summary, "periodic work", "every 10 steps")
}

func TestShapesWaitsInACompiledGraphAreUnknown(t *testing.T) {
	report := shape{"shapes", "compiled", 2}.train(t, t.TempDir(), "--slow").wantVerdict("unknown [] null")
	wantText(t, report.Summary, "compiled graph")
}

func TestShapesStepsAreNumberedOnAfterAResume(t *testing.T) {
	onlyWithFrameworks(t)
	for _, s := range []shape{evaluations, huggingFace, lightning} {
		t.Run(s.name, func(t *testing.T) {
			folder := t.TempDir()
			s.train(t, folder, "")
			report := s.train(t, folder, "--resume --slow").wantVerdict("rank [1] forward")
			if *report.FirstStep < 20 || *report.LastStep != 39 {
				t.Error("the steps are", *report.FirstStep, "to", *report.LastStep)
			}
		})
	}
}

func TestShapesHealthyRunsAccuseNobodyAndLearnTheSame(t *testing.T) {
	onlyWithFrameworks(t)
	for _, s := range []shape{tensorParallel, twoDimensions, pipeline, frozenParts, evaluations, uploads, rollouts, huggingFace, lightning} {
		t.Run(s.name, func(t *testing.T) {
			plain, hooked := t.TempDir(), t.TempDir()
			command := s.command(t, plain, "")
			output(t, "", command[0], command[1:]...)
			s.train(t, hooked, "").wantVerdict("none [] null")

			// The trainers' other files hold their folder's name, or the time.
			compared := 0
			for _, pattern := range []string{"weights.*", "*.pt", "*/*.safetensors", "*/optimizer.pt"} {
				names, err := fs.Glob(os.DirFS(plain), pattern)
				check(t, err)
				for _, name := range names {
					want, errWant := os.ReadFile(filepath.Join(plain, name))
					got, errGot := os.ReadFile(filepath.Join(hooked, name))
					check(t, errors.Join(errWant, errGot))
					if !bytes.Equal(got, want) {
						t.Error(name, "differs")
					}
					compared++
				}
			}
			if compared < s.ranks {
				t.Error("only", compared, "files were compared")
			}
		})
	}
}
