//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"os"
	"testing"
)

func TestADriverThatDoesNotStartIsNotLeftLoaded(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.setDriver(driverVersionMismatch)
	agent := m.agent()
	eventually(t, "the failure", func() bool { return agent.said("the driver does not start") })
	// The agent opens the library for a moment at each try, so one look is not enough.
	eventually(t, "the library to be unloaded", func() bool {
		mapped, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", agent.Process.Pid))
		return err == nil && !bytes.Contains(mapped, []byte("libnvidia-ml"))
	})
	m.setDriver(driverWorks)
	waitForAnswer(t, agent.metrics, `gputally_agent_source_up{source="nvml"} 1`)
}

func TestTheHostsDriverIsLoadedWhereNoRuntimeAddsIt(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	library, err := os.ReadFile(m.lib + "/libnvidia-ml.so.1")
	check(t, err)
	m.put("run/nvidia/driver/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1", string(library))
	m.lib = t.TempDir() // The agent's own library path is empty.
	waitForAnswer(t, m.agent().metrics, `gputally_agent_source_up{source="nvml"} 1`)
}
