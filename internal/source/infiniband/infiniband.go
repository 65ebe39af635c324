// Package infiniband reads the counters of InfiniBand and RoCE ports from sysfs.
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

// Table is where the rows go.
const Table = "network_ports"

// counters are files of a port, and the fields that they become. Data is counted
// in words of four bytes.
var counters = []struct {
	file, field string
	scale       uint64
}{
	{"counters/port_xmit_data", "tx_bytes", 4}, {"counters/port_rcv_data", "rx_bytes", 4},
	{"counters/link_downed", "link_downs", 1}, {"counters/link_error_recovery", "link_recoveries", 1},
	{"counters/symbol_error", "symbol_errors", 1}, {"counters/port_rcv_errors", "rx_errors", 1},
	{"counters/port_xmit_discards", "tx_discards", 1}, {"counters/port_xmit_wait", "tx_waits", 1},
	{"hw_counters/local_ack_timeout_err", "ack_timeouts", 1}, {"hw_counters/packet_seq_err", "sequence_errors", 1},
	{"hw_counters/np_cnp_sent", "congestion_notices", 1},
}

// Port is one at a moment.
type Port struct {
	Adapter, Number, LinkLayer string
	Up                         *bool
	Downs                      uint64 // 0 if it does not count them
	Fields                     []sample.Field
}

// Row returns the port as a sample.
func (p Port) Row(node string, at int64) sample.Row {
	return sample.Row{Table: Table, Fields: p.Fields, Time: at, Tags: []sample.Tag{
		{Key: "node", Value: node}, {Key: "adapter", Value: p.Adapter}, {Key: "port", Value: p.Number}, {Key: "link_layer", Value: p.LinkLayer},
	}}
}

// Read returns the ports below a root.
func Read(root string) (all []Port, _ error) {
	base := filepath.Join(root, "sys/class/infiniband")
	adapters, _ := os.ReadDir(base) // as if there were none
	for _, adapter := range adapters {
		ports, _ := os.ReadDir(filepath.Join(base, adapter.Name(), "ports"))
		for _, port := range ports {
			all = append(all, readPort(filepath.Join(base, adapter.Name(), "ports", port.Name()), adapter.Name(), port.Name()))
		}
	}
	if len(all) == 0 {
		return nil, errors.New("there are no ports in " + base)
	}
	return all, nil
}

func readPort(dir, adapter, number string) Port {
	read := func(file string) string {
		text, _ := os.ReadFile(filepath.Join(dir, file)) // not every adapter has every file
		return strings.TrimSpace(string(text))
	}
	port := Port{Adapter: adapter, Number: number, LinkLayer: read("link_layer")}
	add := func(key string, value sample.Value) {
		port.Fields = append(port.Fields, sample.Field{Key: key, Value: value})
	}
	if state := read("state"); state != "" {
		port.Up = new(strings.HasSuffix(state, ": ACTIVE"))
		add("up", sample.BoolValue(*port.Up))
	}
	rate, _, _ := strings.Cut(read("rate"), " ")
	if gigabits, err := strconv.ParseFloat(rate, 64); err == nil {
		add("bytes_per_second", sample.FloatValue(gigabits*1e9/8))
	}
	for _, c := range counters {
		if count, err := strconv.ParseUint(read(c.file), 10, 64); err == nil && count < math.MaxUint64/c.scale {
			if add(c.field, sample.UintValue(count*c.scale)); c.field == "link_downs" {
				port.Downs = count
			}
		}
	}
	return port
}
