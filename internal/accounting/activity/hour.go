package activity

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// Key identifies a device on a node: a GPU, or one of its MIG instances.
type Key struct {
	UUID     string // of the GPU
	Instance string // the id of the MIG instance; "" for the GPU itself
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.UUID, other.UUID), cmp.Compare(k.Instance, other.Instance))
}

// clone returns a copy that does not point into a row's memory.
func (k Key) clone() Key { return Key{strings.Clone(k.UUID), strings.Clone(k.Instance)} }

// Device is the activity of a GPU or a MIG instance.
type Device struct {
	Key
	Model   string
	Profile string // of a MIG instance
	// Runs are in order and do not overlap. There are gaps between them where there were no samples.
	Runs []Run
}

// Devices is the activity of one node, in order of key. So each GPU is followed by its MIG instances.
type Devices []Device

// findOrAdd returns the device that has the same key as other, and first adds it, with no runs, if there is none. It
// also takes the profile from other, and the model if that was not known.
func (d *Devices) findOrAdd(other Device) *Device {
	at, found := slices.BinarySearchFunc(*d, other.Key, func(device Device, key Key) int { return device.compare(key) })
	if !found {
		*d = slices.Insert(*d, at, Device{Key: other.Key})
	}
	device := &(*d)[at]
	device.Model = cmp.Or(device.Model, other.Model)
	device.Profile = cmp.Or(other.Profile, device.Profile)
	return device
}

// Append adds activity that is later than all that d has, such as that of the next hour.
func (d *Devices) Append(later Devices) {
	for _, other := range later {
		device := d.findOrAdd(other)
		device.Runs = append(device.Runs, other.Runs...)
	}
}

// FillGapsFrom fills the gaps in d's activity from a fallback. Where both have runs, those of d stay.
func (d *Devices) FillGapsFrom(fallback Devices) {
	for _, other := range fallback {
		device := d.findOrAdd(other)
		device.Runs = withGapsFilled(device.Runs, other.Runs)
	}
}

// NodeHour identifies one hour of one node, which is the unit in which activity is worked out and stored.
type NodeHour struct {
	Node string
	Hour fleet.Time // the start of the hour
}

// Span returns the whole hour.
func (n NodeHour) Span() fleet.Span { return fleet.Span{From: n.Hour, To: n.Hour.Add(fleet.Hour)} }

func (n NodeHour) compare(other NodeHour) int {
	return cmp.Or(cmp.Compare(n.Node, other.Node), cmp.Compare(n.Hour, other.Hour))
}

// HourOf returns the start of the UTC hour that t is in.
func HourOf(t fleet.Time) fleet.Time { return fleet.Time(sample.Floor(int64(t), int64(fleet.Hour))) }

// Hour is what the GPUs of one node did in one hour. For gpu01 from 10:00 to 11:00 it has a Device for each of eight
// GPUs, and each of those has a few runs within the hour.
//
// It is what a server stores in place of the samples: see Hour.Encode.
type Hour struct {
	NodeHour
	Devices Devices
}

// HasAgentSamples reports whether an agent took any of the hour's samples.
func (h *Hour) HasAgentSamples() bool {
	for _, device := range h.Devices {
		if slices.ContainsFunc(device.Runs, func(r Run) bool { return r.FromAgent }) {
			return true
		}
	}
	return false
}
