//go:build integration

package integration

// These tests run the hook on the shapes that training takes besides plain data parallelism: other kinds of
// parallelism, loops with evaluations or pauses, and the trainers of frameworks.

import (
	"bytes"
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

var frameworks = flag.Bool("frameworks", false,
	"add the slower tests of training, which need transformers and Lightning")

// shortHang lowers the limit for hangs, which keeps the pauses and stops of these tests short.
const shortHang = "--hang 4s"

// onlyWithFrameworks marks a test that `make frameworks` runs, and for which CI has no time.
func onlyWithFrameworks(t *testing.T) {
	if !*frameworks {
		t.Skip("run by `make frameworks`")
	}
}

// shape is one of the training loops of a script in testdata.
type shape struct {
	script string
	loop   string
	ranks  int
}

// plainShape returns a loop that needs only PyTorch.
func plainShape(loop string, ranks int) shape {
	return shape{script: "shapes", loop: loop, ranks: ranks}
}

// trainerShape returns a loop that is run by a framework's trainer.
func trainerShape(loop string, ranks int) shape {
	return shape{script: "trainers", loop: loop, ranks: ranks}
}

var (
	tensorParallel = plainShape("tensor", 2)
	twoDimensions  = plainShape("mesh", 4)
	pipeline       = plainShape("pipeline", 3)
	frozenParts    = plainShape("frozen", 2)
	evaluations    = plainShape("evaluates", 2)
	uploads        = plainShape("pauses", 2)
	rollouts       = plainShape("rollouts", 2)
	huggingFace    = trainerShape("huggingface", 2)
	lightning      = trainerShape("lightning", 2)
)

// command returns the command that runs the loop, which saves its weights and checkpoints in a folder.
func (s shape) command(t *testing.T, folder, flags string) []string {
	t.Setenv("PYTHONDONTWRITEBYTECODE", "1")
	return slices.Concat(
		torchrunLauncher(t, s.ranks),
		[]string{"testdata/" + s.script + ".py", s.loop, "--folder", folder},
		strings.Fields(flags),
	)
}

// train runs the loop to its end, and fails the test if a hang or a warning was reported on the way.
func (s shape) train(t *testing.T, folder, flags string) *training {
	run := startTraining(t, shortHang, s.command(t, folder, flags)...)
	run.ends("exit status 0")
	if hasAny(run.said.String(), "stuck", "gputally: warning") {
		t.Error("there was an alarm")
	}
	return run
}

// trainUntilHang runs the loop until rank 1 is reported to hang, cancels it, and checks the verdict on its files.
func (s shape) trainUntilHang(t *testing.T, flags, verdict string) diagnose.Report {
	run := startTraining(t, shortHang, s.command(t, t.TempDir(), flags)...)
	run.says("the run is stuck")
	check(t, run.Process.Signal(syscall.SIGTERM))
	run.ends("exit status 1")
	wantText(t, run.said.String(), "gputally: Rank 1 on ")
	return run.wantVerdict(verdict)
}

// wantVerdict checks the verdict on the files of a run that was started with shortHang.
func (r *training) wantVerdict(want string) diagnose.Report {
	r.t.Helper()
	return wantVerdict(r.t, want, append(strings.Fields(shortHang), r.out)...)
}

func TestShapesARankThatIsSlowAndThenStops(t *testing.T) {
	for _, c := range []struct {
		shape          shape
		stopAt         int
		onlyFrameworks bool
	}{
		{shape: tensorParallel, stopAt: 24, onlyFrameworks: true},
		{shape: twoDimensions, stopAt: 24},
		{shape: frozenParts, stopAt: 24},
		{shape: huggingFace, stopAt: 45, onlyFrameworks: true},
		{shape: lightning, stopAt: 24, onlyFrameworks: true},
	} {
		t.Run(c.shape.loop, func(t *testing.T) {
			if c.onlyFrameworks {
				onlyWithFrameworks(t)
			}
			report := c.shape.trainUntilHang(t, fmt.Sprint("--slow --stop ", c.stopAt), "hang [1] forward")

			// A busy machine can also make collectives slow. That finding accuses no rank, and is ignored.
			accusing := slices.DeleteFunc(report.Others, func(f diagnose.RunFinding) bool { return len(f.Culprits) == 0 })
			if len(accusing) != 1 {
				t.Fatalf("want one finding besides the hang to accuse a rank: %+v", accusing)
			}
			got := spellVerdict(accusing[0])
			if got != "rank [1] forward" {
				t.Error(got, accusing[0].Summary)
			}
		})
	}
}

func TestShapesAStageThatStops(t *testing.T) {
	pipeline.trainUntilHang(t, "--stop 30", "hang [1] forward")
}

func TestShapesAStageOfAHandmadePipelineStops(t *testing.T) {
	onlyWithFrameworks(t)
	plainShape("handmade", 4).trainUntilHang(t, "--stop 10", "hang [1] other")
}

func TestShapesUnequalStages(t *testing.T) {
	for _, loop := range []string{"unequal", "handmade"} {
		t.Run(loop, func(t *testing.T) {
			if loop == "handmade" {
				onlyWithFrameworks(t)
			}
			run := plainShape(loop, 3).train(t, t.TempDir(), "")
			report := run.wantVerdict("stage [2] null")
			if *report.Stage != 2 {
				t.Error("the stage is", *report.Stage)
			}
		})
	}
}

func TestShapesARankThatStopsInEvaluation(t *testing.T) {
	t.Run("second", func(t *testing.T) {
		report := evaluations.trainUntilHang(t, "--stop 25", "hang [1] eval")
		wantText(t, strings.Join(report.Evidence, " "), "An evaluation has taken at most")
	})
	t.Run("first", func(t *testing.T) {
		onlyWithFrameworks(t)
		evaluations.trainUntilHang(t, "--stop 12", "hang [1] eval")
	})
	t.Run("huggingface", func(t *testing.T) {
		onlyWithFrameworks(t)
		huggingFace.trainUntilHang(t, "--stop 25", "hang [1] eval")
	})
}

func TestShapesPausesAreNoHangs(t *testing.T) {
	for _, s := range []shape{uploads, rollouts} {
		t.Run(s.loop, func(t *testing.T) {
			report := s.train(t, t.TempDir(), "").wantVerdict("none [] null")
			if report.Goodput.Hung != "0" {
				t.Errorf("some time is counted as hung: %+v", report.Goodput)
			}
		})
	}
}

func TestShapesAnAlarmIsTakenBackWhenTheRunGoesOn(t *testing.T) {
	run := startTraining(t, shortHang, plainShape("stall", 2).command(t, t.TempDir(), "")...)
	run.ends("exit status 0")
	wantText(t, run.said.String(), "the run is stuck", "The run went on, so that was no hang")
	goodput := run.wantVerdict("none [] null").Goodput
	if goodput.Hung != "0" || number(t, goodput.Unknown) < 10 {
		t.Errorf("want the stall to be counted as unknown, and not as hung: %+v", goodput)
	}
}

func TestShapesARankThatLogsInEveryTenthStep(t *testing.T) {
	run := plainShape("logs", 3).train(t, t.TempDir(), "")
	report := run.wantVerdict("rank [0] other")
	wantText(t, report.Summary, "periodic work", "every 10 steps")
}

func TestShapesWaitsInACompiledGraphAreUnknown(t *testing.T) {
	run := plainShape("compiled", 2).train(t, t.TempDir(), "--slow")
	report := run.wantVerdict("unknown [] null")
	wantText(t, report.Summary, "compiled graph")
}

func TestShapesStepsAreNumberedOnAfterAResume(t *testing.T) {
	onlyWithFrameworks(t)
	for _, s := range []shape{evaluations, huggingFace, lightning} {
		t.Run(s.loop, func(t *testing.T) {
			folder := t.TempDir()
			s.train(t, folder, "")
			resumed := s.train(t, folder, "--resume --slow")
			report := resumed.wantVerdict("rank [1] forward")
			if *report.FirstStep < 20 || *report.LastStep != 39 {
				t.Error("the steps are", *report.FirstStep, "to", *report.LastStep)
			}
		})
	}
}

func TestShapesHealthyRunsAccuseNobodyAndLearnTheSame(t *testing.T) {
	onlyWithFrameworks(t)
	for _, s := range []shape{
		tensorParallel, twoDimensions, pipeline, frozenParts, evaluations, uploads, rollouts, huggingFace, lightning,
	} {
		t.Run(s.loop, func(t *testing.T) {
			plainFolder := t.TempDir()
			hookedFolder := t.TempDir()
			trainWithoutHook(t, s.command(t, plainFolder, ""))
			s.train(t, hookedFolder, "").wantVerdict("none [] null")

			compared := compareSavedWeights(t, plainFolder, hookedFolder)
			if compared < s.ranks {
				t.Error("only", compared, "files were compared")
			}
		})
	}
}

// compareSavedWeights checks that two runs saved the same weights and optimizer state, and returns how many files
// it compared. It skips the trainers' other files, which hold their folder's name or the time.
func compareSavedWeights(t *testing.T, wantFolder, gotFolder string) (compared int) {
	for _, pattern := range []string{"weights.*", "*.pt", "*/*.safetensors", "*/optimizer.pt"} {
		names, err := fs.Glob(os.DirFS(wantFolder), pattern)
		check(t, err)
		for _, name := range names {
			want, err := os.ReadFile(filepath.Join(wantFolder, name))
			check(t, err)
			got, err := os.ReadFile(filepath.Join(gotFolder, name))
			check(t, err)
			if !bytes.Equal(got, want) {
				t.Error(name, "differs")
			}
			compared++
		}
	}
	return compared
}
