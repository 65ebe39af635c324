package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlite"
)

const model, peerFile = "NVIDIA H100 80GB HBM3", "holds.db"

var month = fleet.Span{From: fleet.StartOfDay(2026, 9, 1, time.UTC), To: fleet.StartOfDay(2026, 10, 1, time.UTC)}

// job is simulated. It is quiet from idleFrom on.
type job struct {
	id, user    int
	first, gpus int
	fleet.Span
	idleFrom fleet.Time
}

func (j *job) account() string { return "account-" + strconv.Itoa(j.user%200) }

// jobsOn cuts a node into lanes, and fills each with jobs for about 85% of the month.
func jobsOn(node, count int, lastID *int) (jobs []job) {
	random := rand.New(rand.NewPCG(uint64(node), 8))
	lanes, first := [][]int{{8}, {4, 4}, {4, 2, 1, 1}, {2, 2, 2, 2}, {1, 1, 1, 1, 1, 1, 1, 1}}[node%5], 0
	for lane, gpus := range lanes {
		inLane := (count + lane) / len(lanes)
		slot := int64(month.Length()/fleet.Second) / int64(inLane)
		for i := range int64(inLane) {
			second := func(n int64) fleet.Time { return month.From.Add(fleet.Millis(i*slot+n) * fleet.Second) }
			*lastID++
			j := job{id: *lastID, user: random.IntN(2000), first: first, gpus: gpus, Span: fleet.Span{From: second(random.Int64N(slot * 15 / 100)), To: second(slot - random.Int64N(slot*15/100))}}
			if j.idleFrom = j.To; random.IntN(5) == 0 {
				j.idleFrom = j.To.Add(-j.Length() / 3)
			}
			jobs = append(jobs, j)
		}
		first += gpus
	}
	return jobs
}

// hoursOf is what an agent's samples of the jobs would be reduced to.
func hoursOf(name string, jobs []job) (hours []activity.Hour) {
	for at := month.From; at < month.To; at = at.Add(fleet.Hour) {
		hour := activity.Hour{NodeHour: activity.NodeHour{Node: name, Hour: at}}
		for gpu := range 8 {
			hour.Devices = append(hour.Devices, activity.Device{Key: activity.Key{UUID: fmt.Sprintf("GPU-%s-0000-4000-8000-%012d", name, gpu)}, Model: model})
		}
		hours = append(hours, hour)
	}
	var upTo [8]fleet.Time
	extend := func(gpu int, to fleet.Time, state activity.State, holder string) {
		for from := max(upTo[gpu], month.From); from < to; from = upTo[gpu] {
			run := activity.Run{Span: fleet.Span{From: from, To: min(to, activity.HourOf(from).Add(fleet.Hour))}, State: state, FromAgent: true, Holders: holder, Memory: 1}
			if run.Energy = 70 * int64(run.Length()); state == activity.Busy {
				run.Work, run.Energy, run.Memory = 90*int64(run.Length()), 600*int64(run.Length()), 60_000
			}
			d := &hours[from.Sub(month.From)/fleet.Hour].Devices[gpu]
			d.Runs, upTo[gpu] = append(d.Runs, run), run.To
		}
	}
	for _, j := range jobs {
		for gpu, holder := j.first, fmt.Sprint("job ", j.id, " of user-", j.user); gpu < j.first+j.gpus; gpu++ {
			extend(gpu, j.From, activity.Quiet, "")
			extend(gpu, j.idleFrom, activity.Busy, holder)
			extend(gpu, j.To, activity.Quiet, holder)
		}
	}
	for gpu := range 8 {
		extend(gpu, month.To, activity.Quiet, "")
	}
	return hours
}

func eventsOf(name string, jobs []job) []fleet.Event {
	stamp := func(at fleet.Time) string { return at.Format(time.UTC) }
	events := []fleet.Event{{Kind: fleet.KindNode, ID: name, Node: &fleet.NodeEvent{Pools: []string{"main"}, GPUs: []fleet.DeviceEvent{{Model: model, Count: "8"}}}}}
	for _, j := range jobs {
		events = append(events, fleet.Event{Kind: fleet.KindJob, ID: strconv.Itoa(j.id), Observed: stamp(j.To), Job: &fleet.JobEvent{
			Status: "final", Name: "train", Account: j.account(), User: fmt.Sprint("user-", j.user), Pool: "main", State: "COMPLETED", Nodes: name,
			GPUs:   []fleet.DeviceEvent{{Model: model, Count: strconv.Itoa(j.gpus)}},
			Submit: stamp(j.From.Add(-fleet.Minute)), Start: stamp(j.From), Running: stamp(j.From.Add(20 * fleet.Second)), End: stamp(j.To),
		}})
	}
	return events
}

// fill writes a data directory, and beside it the peer's table of the same holds.
func fill(ctx context.Context, dir string, nodes, jobs int) (err error) {
	books, err := sqlite.Open(ctx, dir)
	if err != nil {
		return err
	}
	peer, err := sql.Open("sqlite", filepath.Join(dir, peerFile))
	defer func() { err = errors.Join(err, books.Close(), peer.Close()) }()
	if err == nil {
		_, err = peer.ExecContext(ctx, "CREATE TABLE holds (job INTEGER, account TEXT, node TEXT, gpus INTEGER, started INTEGER, ended INTEGER)")
	}
	for node, lastID := 0, 0; node < nodes && err == nil; node++ {
		name := fmt.Sprintf("sim%05d", node)
		err = fillNode(ctx, books, peer, name, jobsOn(node, (jobs+node)/nodes, &lastID))
	}
	return errors.Join(err, books.SetPrices(ctx, []byte("prices: [{rate: 3.20, cost: 2.30}, {from: 2026-09-16T00:00:00Z, rate: 2.90}]")))
}

func fillNode(ctx context.Context, books store.Books, peer *sql.DB, name string, jobs []job) error {
	insert := []byte("INSERT INTO holds VALUES ")
	for _, j := range jobs {
		insert = fmt.Appendf(insert, "(%d,'%s','%s',%d,%d,%d),", j.id, j.account(), name, j.gpus, j.From, j.To)
	}
	_, errPeer := peer.ExecContext(ctx, string(insert[:len(insert)-1]))
	_, err := books.Append(ctx, slices.Values(eventsOf(name, jobs)), store.Source{Sender: "bench", Received: fleet.At(time.Now())}, nil)
	return errors.Join(errPeer, err, books.SaveActivity(ctx, hoursOf(name, jobs), nil))
}
