package recorder

import (
	"cmp"
	"unique"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// workerKey has the tags of a row of tf_worker_resources. A worker is a pod or a Slurm job.
type workerKey struct{ worker, workload, pool, namespace string }

func workerKeyOf(attempt *fleet.Attempt, pool string) workerKey {
	isPod := attempt.Namespace != ""
	if !isPod {
		return workerKey{worker: attempt.JobDisplayID(), workload: attempt.Name, pool: pool}
	}
	return workerKey{
		worker:    attempt.Name,
		workload:  cmp.Or(attempt.Labels["tensor-fusion.ai/workload"], attempt.JobName()),
		pool:      pool,
		namespace: attempt.Namespace,
	}
}

// workerSum is what a worker holds and is charged in one minute.
type workerSum struct {
	qos   string
	claim fleet.VGPUClaim // for each of its GPUs
	gpus  fleet.Share
	cost  figure
	// present is true for each minute in which the worker exists, so that it gets a row even if all
	// its figures are zero.
	present bool
}

// workerSegment is a hold at one price.
type workerSegment struct {
	fleet.Span
	// perMinute is interned to save memory, since even a large cluster has few that differ.
	perMinute unique.Handle[workerSum]
}

func (w workerSegment) Extent() fleet.Span { return w.Span }

func (w workerSegment) WithExtent(span fleet.Span) workerSegment {
	return workerSegment{Span: span, perMinute: w.perMinute}
}

func (w workerSegment) AddTo(sum *workerSum, part float64) {
	own := w.perMinute.Value()
	sum.qos = own.qos
	sum.claim = own.claim
	sum.gpus = max(sum.gpus, own.gpus)
	sum.cost.add(own.cost, part)
	sum.present = true
}

// addWorker adds a hold to its worker's segments. The ledger gives a job that runs on several nodes as
// one hold for each, one after the other, and those are merged into one segment. sameAttempt says
// whether the previous hold was of the same attempt.
func (v *View) addWorker(hold ledger.Charge, costPerMinute figure, sameAttempt bool) {
	key := workerKeyOf(hold.Attempt, hold.Pool)
	sum := workerSum{
		qos:   hold.Attempt.QoS,
		claim: hold.Attempt.Claim,
		gpus:  hold.Share,
		cost:  costPerMinute,
	}
	segments := v.workers[key]
	last := len(segments) - 1
	if sameAttempt && last >= 0 && segments[last].Span == hold.Span {
		otherNodes := segments[last].perMinute.Value()
		sum.cost.add(otherNodes.cost, 1)
		sum.gpus += otherNodes.gpus
		segments = segments[:last]
	}
	v.workers[key] = append(segments, workerSegment{Span: hold.Span, perMinute: unique.Make(sum)})
}

func fillWorkerRow(row *sample.Row, key workerKey, sum, before *workerSum) {
	row.Table = "tf_worker_resources"
	addTag(row, "worker", key.worker)
	addTag(row, "workload", key.workload)
	addTag(row, "pool", key.pool)
	addTag(row, "namespace", key.namespace)
	if sum.qos != "" {
		row.Fields = append(row.Fields, sample.Field{Key: "qos", Value: sample.TextValue(sum.qos)})
	}
	// A claim that was written before, and is gone, is overwritten with zeros.
	if claim := sum.claim; claim != (fleet.VGPUClaim{}) || before.claim != (fleet.VGPUClaim{}) {
		addFloat(row, "tflops_request", claimedTFLOPS(claim.TFLOPSRequest))
		addFloat(row, "tflops_limit", claimedTFLOPS(claim.TFLOPSLimit))
		addFloat(row, "vram_bytes_request", float64(claim.VRAMRequest))
		addFloat(row, "vram_bytes_limit", float64(claim.VRAMLimit))
	}
	addCount(row, "gpu_count", wholeGPUs(sum.gpus))
	addFigure(row, "raw_cost", sum.cost, before.cost)
}
