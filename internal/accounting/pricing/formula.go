package pricing

import (
	"math/big"

	"github.com/gputally/gputally/internal/model/fleet"
)

// formula prices a pooled worker by the TFLOPS and the GiB of VRAM that it claims. A claim has a
// request and a limit for each. There is one hourly rate for the request, and another for the part
// between the request and the limit.
type formula struct {
	tflops, vram *big.Rat
	// tflopsOver and vramOver are the rates between request and limit. If one is nil, it is the rate
	// for the request times overRequest.
	tflopsOver, vramOver *big.Rat
	// overRequest is taken from overRequestByQoS if it is nil.
	overRequest *big.Rat
}

var overRequestByQoS = map[string]*big.Rat{
	"low":      big.NewRat(1, 10),
	"medium":   big.NewRat(3, 10),
	"high":     big.NewRat(6, 10),
	"critical": big.NewRat(1, 1),
}

// A fleet.VGPUClaim counts millionths of a TFLOPS, and bytes of VRAM.
const (
	claimUnitsPerTFLOPS = 1_000_000
	bytesPerGiB         = 1 << 30
)

// perHour prices one GPU of a claim. It returns nil if a rate that it needs is missing.
func (f *formula) perHour(claim fleet.VGPUClaim, qos string) *big.Rat {
	ratio := f.overRequest
	if ratio == nil {
		ratio = overRequestByQoS[fleet.Fold(qos)]
	}
	compute := claimedResource{
		request:  big.NewRat(claim.TFLOPSRequest, claimUnitsPerTFLOPS),
		limit:    big.NewRat(claim.TFLOPSLimit, claimUnitsPerTFLOPS),
		rate:     f.tflops,
		overRate: f.tflopsOver,
	}.perHour(ratio)
	memory := claimedResource{
		request:  big.NewRat(claim.VRAMRequest, bytesPerGiB),
		limit:    big.NewRat(claim.VRAMLimit, bytesPerGiB),
		rate:     f.vram,
		overRate: f.vramOver,
	}.perHour(ratio)
	if compute == nil || memory == nil {
		return nil
	}
	return new(big.Rat).Add(compute, memory)
}

// claimedResource is the TFLOPS or the GiB of a claim, with their rates.
type claimedResource struct {
	request, limit *big.Rat
	rate, overRate *big.Rat
}

// perHour returns nil if the limit exceeds the request and neither overRate nor ratio prices that part.
func (r claimedResource) perHour(ratio *big.Rat) *big.Rat {
	price := new(big.Rat).Mul(r.rate, r.request)
	excess := new(big.Rat).Sub(r.limit, r.request)
	if excess.Sign() <= 0 {
		return price
	}
	overRate := r.overRate
	if overRate == nil {
		if ratio == nil {
			return nil
		}
		overRate = new(big.Rat).Mul(r.rate, ratio)
	}
	excessPrice := new(big.Rat).Mul(overRate, excess)
	return price.Add(price, excessPrice)
}
