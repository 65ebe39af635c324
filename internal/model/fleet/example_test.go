package fleet_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/gputally/gputally/internal/model/fleet"
)

// A job is reported twice: once when it has finished, and once, out of order, while it was still running.
func ExampleSettle() {
	var records fleet.Records
	var interner fleet.Interner
	for _, text := range []string{
		`{"kind": "job", "id": "42", "job": {"state": "COMPLETED", "gpus": [{"count": "8"}],
			"start": "2026-11-01T09:00:00Z", "end": "2026-11-01T12:00:00Z"}}`,
		`{"kind": "job", "id": "42", "job": {"state": "RUNNING", "gpus": [{"count": "8"}],
			"start": "2026-11-01T09:00:00Z"}}`,
	} {
		var event fleet.Event
		if err := json.Unmarshal([]byte(text), &event); err != nil {
			log.Fatal(err)
		}
		if err := records.Add(event, &interner); err != nil {
			log.Fatal(err)
		}
	}

	for attempts := range fleet.Settle(records).Jobs() {
		for _, a := range attempts {
			held := a.Devices[0].Count.For(a.Held().Length())
			fmt.Println("job", a.JobDisplayID(), a.State, held.Seconds(), "GPU-seconds")
		}
	}
	// Output: job 42 COMPLETED 86400 GPU-seconds
}
