package pricing

import (
	"math/big"

	"github.com/gputally/gputally/internal/model/fleet"
)

// formula prices a pooled worker by the TFLOPS and GiB that it claims. Each has
// one hourly rate within the request and another between request and limit.
type formula struct {
	tflops, vram         *big.Rat
	tflopsOver, vramOver *big.Rat // nil: the rate within the request, times overRequest
	overRequest          *big.Rat // nil: by QoS
}

var overRequestByQoS = map[string]*big.Rat{
	"low":      big.NewRat(1, 10),
	"medium":   big.NewRat(3, 10),
	"high":     big.NewRat(6, 10),
	"critical": big.NewRat(1, 1),
}

// perHour prices one GPU of claim, or returns nil if a rate that it needs is
// missing.
func (f *formula) perHour(claim fleet.Claim, qos string) *big.Rat {
	ratio := f.overRequest
	if ratio == nil {
		ratio = overRequestByQoS[fleet.Fold(qos)]
	}
	total := new(big.Rat)
	for _, term := range []struct {
		rate, over           *big.Rat
		request, limit, unit int64
	}{
		{f.tflops, f.tflopsOver, claim.TFLOPSRequest, claim.TFLOPSLimit, 1_000_000},
		{f.vram, f.vramOver, claim.VRAMRequest, claim.VRAMLimit, 1 << 30},
	} {
		total.Add(total, new(big.Rat).Mul(term.rate, big.NewRat(term.request, term.unit)))
		if term.limit <= term.request {
			continue
		}
		over := term.over
		if over == nil {
			if ratio == nil {
				return nil
			}
			over = new(big.Rat).Mul(term.rate, ratio)
		}
		total.Add(total, new(big.Rat).Mul(over, big.NewRat(term.limit-term.request, term.unit)))
	}
	return total
}
