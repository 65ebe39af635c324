package fleet

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Device is a number of GPUs of one model, or of slices of them.
type Device struct {
	Model string // "" when the record does not say
	Slice string // "" for whole GPUs, else a MIG profile, a Part, a replica or one of the Slice constants
	Count Share  // millionths of a GPU, or of a slice
}

// The slices whose size depends on how the node is set up.
const (
	SliceShard  = "shard"  // Slurm gres/shard
	SliceMPS    = "mps"    // Slurm gres/mps
	SliceShared = "shared" // one replica of a time-sliced GPU
)

// Claim is the compute and memory that a pooled worker reserves on each of its
// GPUs. TFLOPS are in millionths, VRAM in bytes.
type Claim struct {
	TFLOPSRequest, TFLOPSLimit int64
	VRAMRequest, VRAMLimit     int64
}

// Grant is what the scheduler handed to an attempt, or what an attempt that
// never started asked for.
type Grant struct {
	Devices []Device
	Claim   Claim // zero unless the job is sized in TFLOPS and VRAM
	// Unpriced, if it is set, says why no price may be applied.
	Unpriced string
	// SharedClaim names the DRA claim that the devices are of, if other pods may use it too. Only
	// one of them pays at a time.
	SharedClaim string
}

// ClaimUnseen is why a pod is unpriced if no list has shown what its DRA claim holds.
const ClaimUnseen = "the list lacks its resource claim; take lists with `kubectl get pods,nodes,resourceclaims,resourceslices -A`"

// CheckDevices refuses more devices than one record may state.
func CheckDevices(devices []Device) error {
	var total Share
	for _, device := range devices {
		if total += device.Count; device.Count < 0 || device.Count > MaxShare || total > MaxShare {
			return errors.New("there are more than 1,000,000 GPUs in one record")
		}
	}
	return nil
}

var migProfile = regexp.MustCompile(`(?i)(?:^|[-_ ])(?:mig[-_ ])?((?:\dc\.)?\dg\.\d+gb(?:[+.-][a-z.]+)?)$`)

// SplitMIG separates a name such as "a100_3g.20gb" into the card's model and
// the MIG profile. The profile is "" for any other name.
func SplitMIG(name string) (model, profile string) {
	match := migProfile.FindStringSubmatchIndex(name)
	if match == nil {
		return name, ""
	}
	return name[:match[0]], strings.ToLower(name[match[2]:match[3]])
}

// Cards have seven compute slices, but for these, which have four.
var (
	fourSliceModel    = regexp.MustCompile(`(?i)(^|[^a-z0-9])(a30|rtx.?pro.?6000)($|[^0-9])`)
	fourSliceProfiles = []string{"1g.6gb", "2g.12gb", "4g.24gb", "4g.96gb"}
)

// MIGFraction is the part of a card's compute slices that a MIG profile takes.
func MIGFraction(model, slice string) (Fraction, bool) {
	if rest, profile := SplitMIG(slice); rest != "" || profile == "" {
		return Fraction{}, false
	}
	taken, total := int64(slice[0]-'0'), int64(7)
	size, _, _ := strings.Cut(strings.ToLower(slice), "gb")
	if fourSliceModel.MatchString(model) || slices.Contains(fourSliceProfiles, size+"gb") {
		total = 4
	}
	return Fraction{min(taken, total), total}, true
}

// These profiles have one compute slice and a quarter of the card's memory, so only four fit.
var (
	quarterMemoryProfiles = []string{"1g.20gb", "1g.24gb", "1g.35gb", "1g.45gb", "1g.47gb"}
	fortyGigabyteModel    = regexp.MustCompile(`(?i)40gb|^nvidia-tesla-a100$`)
)

// MIGSlicesPerCard is how many slices of one profile a card can be cut into, or 0 for no profile.
func MIGSlicesPerCard(model, slice string) int64 {
	fraction, isMIG := MIGFraction(model, slice)
	if !isMIG || fraction.Num == 0 {
		return 0
	}
	if slices.Contains(quarterMemoryProfiles, slice) || slice == "1g.10gb" && fortyGigabyteModel.MatchString(model) {
		return 4
	}
	return fraction.Den / fraction.Num
}
