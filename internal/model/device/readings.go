package device

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// Readings are a device's numbers. Each has its range, as least and most.
type Readings struct {
	Utilization       *float64 `json:"utilization_percent" range:"0 100"`
	MemoryUtilization *float64 `json:"memory_utilization_percent" range:"0 100"`
	EngineActive      *float64 `json:"engine_active_percent" range:"0 100"`
	SMActive          *float64 `json:"sm_active_percent" range:"0 100"`
	TensorActive      *float64 `json:"tensor_active_percent" range:"0 100"`
	DRAMActive        *float64 `json:"dram_active_percent" range:"0 100"`
	MemoryUsed        *float64 `json:"memory_used_bytes" range:"0 1e13"`
	MemoryFree        *float64 `json:"memory_free_bytes" range:"0 1e13"`
	MemoryTotal       *float64 `json:"memory_total_bytes" range:"1 1e13"`
	Temperature       *float64 `json:"temperature_celsius" range:"-50 200"`
	MemoryTemperature *float64 `json:"memory_temperature_celsius" range:"1 200"` // cards with no sensor say 0
	Fan               *float64 `json:"fan_percent" range:"0 200"`
	Power             *float64 `json:"power_watts" range:"0 20000"`
	PowerLimit        *float64 `json:"power_limit_watts" range:"1 20000"`
	Energy            *float64 `json:"energy_joules" range:"0 1e13"`
	SMClock           *float64 `json:"sm_clock_mhz" range:"0 50000"`
	MemoryClock       *float64 `json:"memory_clock_mhz" range:"0 50000"`
	PCIeSent          *float64 `json:"pcie_tx_bytes_per_second" range:"0 2e12"`
	PCIeReceived      *float64 `json:"pcie_rx_bytes_per_second" range:"0 2e12"`
	NVLinkSent        *float64 `json:"nvlink_tx_bytes" range:"0 1e19" doc:"In all, since the driver was loaded."`
	NVLinkReceived    *float64 `json:"nvlink_rx_bytes" range:"0 1e19"`
	PCIeReplays       *float64 `json:"pcie_replays" range:"0 2e9"`
	ECCCorrected      *float64 `json:"ecc_corrected_errors" range:"0 2e9" doc:"Since the driver was loaded."`
	ECCUncorrected    *float64 `json:"ecc_uncorrected_errors" range:"0 2e9"`
	RowsCorrectable   *float64 `json:"remapped_rows_correctable" range:"0 1e6"`
	RowsUncorrectable *float64 `json:"remapped_rows_uncorrectable" range:"0 1e6"`
	RemapFailed       *float64 `json:"row_remap_failed" range:"0 1"`
	LastXid           *float64 `json:"last_xid" range:"0 1000" doc:"As dcgm-exporter has it: the code stays long after the fault."`
}

// Reading is a field of Readings, by the name that it has in JSON and in tables.
type Reading string

type readingField struct {
	name        Reading
	index       int
	least, most float64
}

var readingFields, readingsByName = func() (fields []readingField, byName map[Reading]readingField) {
	byName = map[Reading]readingField{}
	for field := range reflect.TypeFor[Readings]().Fields() {
		f := readingField{name: Reading(field.Tag.Get("json")), index: field.Index[0]}
		if _, err := fmt.Sscan(field.Tag.Get("range"), &f.least, &f.most); err != nil {
			panic(err) // a tag above is misspelt
		}
		fields, byName[f.name] = append(fields, f), f
	}
	return fields, byName
}()

func (r *Readings) field(name Reading) (**float64, readingField) {
	f, ok := readingsByName[name]
	if !ok {
		panic("there is no reading " + name) // it is misspelt in our own code
	}
	return reflect.ValueOf(r).Elem().Field(f.index).Addr().Interface().(**float64), f
}

// Possible reports whether a device can give a value.
func (r Reading) Possible(value float64) bool {
	f := readingsByName[r]
	return value >= f.least && value <= f.most
}

// Get returns a reading, or nil.
func (r *Readings) Get(name Reading) *float64 {
	value, _ := r.field(name)
	return *value
}

// ErrImpossible is a reading that no device gives, such as the largest integer
// that drivers use for "none". It is left unknown, and never clamped.
var ErrImpossible = errors.New("no GPU gives such a reading")

// Set sets a reading. NaN leaves it as it is.
func (r *Readings) Set(name Reading, value float64) error {
	target, f := r.field(name)
	if value < f.least || value > f.most {
		return ErrImpossible
	} else if !math.IsNaN(value) {
		*target = &value
	}
	return nil
}

// All yields the readings that are known.
func (r *Readings) All(yield func(Reading, float64) bool) {
	for _, f := range readingFields {
		if value := r.Get(f.name); value != nil && !yield(f.name, *value) {
			return
		}
	}
}

// units give each in those of the readings. GPU tools mean powers of two by KB and MB.
var units = map[string]float64{
	"": 1, "%": 1, "c": 1, "°c": 1, "w": 1, "mw": 1e-3, "j": 1, "mj": 1e-3, "mhz": 1, "ratio": 100,
	"b": 1, "kib": 1 << 10, "kb": 1 << 10, "mib": 1 << 20, "mb": 1 << 20, "gib": 1 << 30, "gb": 1 << 30, "kb/s": 1 << 10, "mb/s": 1 << 20,
}

// Scale converts a value in a unit to that of its reading.
func Scale(value float64, unit string) (_ float64, ok bool) {
	scale, ok := units[strings.ToLower(unit)]
	if scale == 1 || scale > 100 { // these are exact
		return value * scale, ok
	}
	// Rounded, so that 0.99563 becomes 99.563 and not the float beside it.
	scaled, _ := strconv.ParseFloat(strconv.FormatFloat(value*scale, 'g', 15, 64), 64)
	return scaled, ok
}

var quantity = regexp.MustCompile(`^\(?([-+]?[0-9.]+(?:[eE][-+]?\d+)?)[\s\x{a0}]*([^\s\d()]*)\)?$`)

// Quantity reads "312.50 W", or a bare number in a usual unit. It is NaN if the
// text says that there is none.
func Quantity(text, usualUnit string) (float64, error) {
	known := Text(text)
	if known == nil {
		return math.NaN(), nil
	}
	if yes, ok := map[string]float64{"yes": 1, "no": 0}[strings.ToLower(*known)]; ok {
		return yes, nil
	}
	if parts := quantity.FindStringSubmatch(*known); parts != nil {
		if parts[2] != "" {
			usualUnit = parts[2]
		}
		number, err := strconv.ParseFloat(parts[1], 64)
		if value, ok := Scale(number, usualUnit); ok && err == nil {
			return value, nil
		}
	}
	return math.NaN(), fmt.Errorf("%.40q is not a number with a unit that gputally knows", text)
}

// Origin says where a tool has a reading: under the first of some keys that holds
// a number.
type Origin struct {
	Reading Reading
	Unit    string // of a bare number
	Keys    []string
}

// Fill sets readings from a tool's values. It counts those that are impossible,
// and returns an error for the first that cannot be read; the rest are still set.
func (r *Readings) Fill(origins []Origin, values map[string]string) (impossible int, first error) {
	for _, origin := range origins {
		for i := 0; i < len(origin.Keys) && r.Get(origin.Reading) == nil; i++ {
			value, err := Quantity(values[origin.Keys[i]], origin.Unit)
			if err != nil && first == nil {
				first = fmt.Errorf("%s: %w", origin.Keys[i], err)
			}
			if r.Set(origin.Reading, value) != nil {
				impossible++
			}
		}
	}
	return impossible, first
}
