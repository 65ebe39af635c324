package usage

import (
	"encoding/binary"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Packed is a Day in about a quarter of the memory. It is never stored.
//
// Each entry is a byte that says what it has in common with the one before, and then the rest.
type Packed []byte

const (
	newHolder = 1 << iota
	afterGap
	notAnHour
	newPeak
	newCounts
	twice
)

type packer struct {
	out   []byte
	flags int // the index of the entry's first byte
}

func (p *packer) put(numbers ...int64) {
	for _, n := range numbers {
		p.out = binary.AppendVarint(p.out, n)
	}
}

func (p *packer) putIf(needed bool, flag byte, numbers ...int64) {
	if needed {
		p.out[p.flags] |= flag
		p.put(numbers...)
	}
}

func (p *packer) begin(i, lastInterval Interval, peak, lastPeak Peak) {
	p.flags, p.out = len(p.out), append(p.out, 0)
	p.putIf(i.From != lastInterval.To, afterGap, int64(i.From))
	p.putIf(i.To-i.From != int32(fleet.Hour), notAnHour, int64(i.To-i.From))
	p.putIf(peak != lastPeak, newPeak, int64(peak.MemoryMiB)<<8|int64(peak.Percent))
}

// Pack returns d in little memory.
func (d *Day) Pack() Packed {
	p := packer{out: make([]byte, 0, 16*(2+len(d.Named)+len(d.Nameless)))}
	p.put(int64(d.Start), int64(len(d.Named)), int64(len(d.Nameless)))
	var last Named
	for _, n := range d.Named {
		p.begin(n.Interval, last.Interval, n.Peak, last.Peak)
		if p.putIf(n.Holder != last.Holder, newHolder); n.Holder != last.Holder {
			p.out = binary.LittleEndian.AppendUint64(p.out, uint64(n.Holder))
		}
		p.putIf(n.Active != last.Active || n.Idle != last.Idle || n.Unread != last.Unread, newCounts, int64(n.Active), int64(n.Idle), int64(n.Unread))
		p.putIf(n.Twice, twice)
		p.put(n.Energy)
		last = n
	}
	var before Nameless
	for _, n := range d.Nameless {
		p.begin(n.Interval, before.Interval, n.Peak, before.Peak)
		p.putIf(n.Active != before.Active || n.Idle != before.Idle || n.Unread != before.Unread || n.Seen != before.Seen, newCounts,
			int64(n.Active), int64(n.Idle), int64(n.Unread), int64(n.Seen))
		p.put(n.ActiveEnergy, n.OtherEnergy)
		before = n
	}
	return slices.Clone(p.out)
}

type unpacker struct {
	in []byte
	at int
}

func (u *unpacker) number() int64 {
	var n uint64
	for shift := 0; ; shift += 7 {
		b := u.in[u.at]
		if u.at, n = u.at+1, n|uint64(b&0x7f)<<(shift&63); b < 0x80 {
			return int64(n>>1) ^ -int64(n&1)
		}
	}
}

// begin moves the interval and the peak on to the next entry's.
func (u *unpacker) begin(i *Interval, peak *Peak) (flags byte) {
	flags, u.at = u.in[u.at], u.at+1
	if i.From = i.To; flags&afterGap != 0 {
		i.From = int32(u.number())
	}
	if i.To = i.From + int32(fleet.Hour); flags&notAnHour != 0 {
		i.To = i.From + int32(u.number())
	}
	if flags&newPeak != 0 {
		both := u.number()
		*peak = Peak{int32(both >> 8), uint8(both)}
	}
	return flags
}

// Unpack replaces d, and uses its memory again.
func (p Packed) Unpack(d *Day) {
	u := unpacker{in: p}
	d.Start, d.Named, d.Nameless = fleet.Time(u.number()), d.Named[:0], d.Nameless[:0]
	named, nameless := u.number(), u.number()
	for n := (Named{}); named > 0; named-- {
		flags := u.begin(&n.Interval, &n.Peak)
		if flags&newHolder != 0 {
			n.Holder, u.at = Name(binary.LittleEndian.Uint64(p[u.at:])), u.at+8
		}
		if flags&newCounts != 0 {
			n.Active, n.Idle, n.Unread = uint16(u.number()), uint16(u.number()), uint16(u.number())
		}
		n.Twice, n.Energy = flags&twice != 0, u.number()
		d.Named = append(d.Named, n)
	}
	for n := (Nameless{}); nameless > 0; nameless-- {
		if u.begin(&n.Interval, &n.Peak)&newCounts != 0 {
			n.Active, n.Idle, n.Unread, n.Seen = int32(u.number()), int32(u.number()), int32(u.number()), int32(u.number())
		}
		n.ActiveEnergy, n.OtherEnergy = u.number(), u.number()
		d.Nameless = append(d.Nameless, n)
	}
}
