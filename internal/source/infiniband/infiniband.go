// Package infiniband reads the state and the counters of InfiniBand and RoCE ports from sysfs.
package infiniband

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// Table is the table that the ports' rows go in.
const Table = "network_ports"

const (
	// bytesPerWord is the unit in which a port counts data.
	bytesPerWord   = 4
	linkDownsField = "link_downs"
)

// counters lists the files in a port's directory that become fields.
var counters = []struct {
	file, field string
	scale       uint64
}{
	{file: "counters/port_xmit_data", field: "tx_bytes", scale: bytesPerWord},
	{file: "counters/port_rcv_data", field: "rx_bytes", scale: bytesPerWord},
	{file: "counters/link_downed", field: linkDownsField, scale: 1},
	{file: "counters/link_error_recovery", field: "link_recoveries", scale: 1},
	{file: "counters/symbol_error", field: "symbol_errors", scale: 1},
	{file: "counters/port_rcv_errors", field: "rx_errors", scale: 1},
	{file: "counters/port_xmit_discards", field: "tx_discards", scale: 1},
	{file: "counters/port_xmit_wait", field: "tx_waits", scale: 1},
	{file: "hw_counters/local_ack_timeout_err", field: "ack_timeouts", scale: 1},
	{file: "hw_counters/packet_seq_err", field: "sequence_errors", scale: 1},
	{file: "hw_counters/np_cnp_sent", field: "congestion_notices", scale: 1},
}

// Port is the state of one port at one moment.
type Port struct {
	Adapter, Number, LinkLayer string
	// Up is nil if the port does not say.
	Up *bool
	// Downs counts the times that the link has gone down. It is 0 if the port does not count them.
	Downs  uint64
	Fields []sample.Field
}

// Row returns the port as a sample.
func (p Port) Row(node string, at int64) sample.Row {
	return sample.Row{
		Table: Table,
		Tags: []sample.Tag{
			{Key: "node", Value: node},
			{Key: "adapter", Value: p.Adapter},
			{Key: "port", Value: p.Number},
			{Key: "link_layer", Value: p.LinkLayer},
		},
		Fields: p.Fields,
		Time:   at,
	}
}

// Read returns the ports of the machine whose /sys is under root. It is an error if there are none.
func Read(root string) ([]Port, error) {
	var ports []Port
	classDir := filepath.Join(root, "sys/class/infiniband")
	adapters, _ := os.ReadDir(classDir) // A directory that cannot be read counts as empty.
	for _, adapter := range adapters {
		portsDir := filepath.Join(classDir, adapter.Name(), "ports")
		numbers, _ := os.ReadDir(portsDir)
		for _, number := range numbers {
			ports = append(ports, readPort(filepath.Join(portsDir, number.Name()), adapter.Name(), number.Name()))
		}
	}
	if len(ports) == 0 {
		return nil, errors.New("there are no ports in " + classDir)
	}
	return ports, nil
}

func readPort(dir, adapter, number string) Port {
	read := func(file string) string {
		text, _ := os.ReadFile(filepath.Join(dir, file)) // Not every adapter has every file.
		return strings.TrimSpace(string(text))
	}
	port := Port{Adapter: adapter, Number: number, LinkLayer: read("link_layer")}
	if state := read("state"); state != "" { // such as "4: ACTIVE"
		port.Up = new(strings.HasSuffix(state, ": ACTIVE"))
		port.addField("up", sample.BoolValue(*port.Up))
	}
	rate, _, _ := strings.Cut(read("rate"), " ") // such as "200 Gb/sec (4X HDR)"
	if gigabits, err := strconv.ParseFloat(rate, 64); err == nil {
		port.addField("bytes_per_second", sample.FloatValue(gigabits*1e9/8))
	}
	for _, counter := range counters {
		count, err := strconv.ParseUint(read(counter.file), 10, 64)
		if err != nil || count >= math.MaxUint64/counter.scale {
			continue
		}
		port.addField(counter.field, sample.UintValue(count*counter.scale))
		if counter.field == linkDownsField {
			port.Downs = count
		}
	}
	return port
}

func (p *Port) addField(key string, value sample.Value) {
	p.Fields = append(p.Fields, sample.Field{Key: key, Value: value})
}
