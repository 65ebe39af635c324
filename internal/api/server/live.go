package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/updates"
	"github.com/gputally/gputally/internal/service/updates/bus"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

const (
	webSocketPath = "/ws"
	maxTopics     = 100

	pingPeriod  = 15 * time.Second
	pulsePeriod = 2 * time.Second
	// rightsPeriod is how soon a reader whose token was revoked is cut off.
	rightsPeriod = 250 * time.Millisecond
)

// liveHandlers serve the latest rows, and a WebSocket with all that follows.
type liveHandlers struct {
	updates *updates.Service
	intake  *ingest.Intake
	samples store.Samples
	clock   clock.Clock
}

func (h liveHandlers) register(r *router) {
	addJSON(r, route{
		pattern:      "GET /api/snapshot",
		id:           "snapshot",
		summary:      "The latest rows. /ws streams those that follow",
		readsSamples: true,
	}, h.snapshot)
	r.HandleFunc("GET "+webSocketPath, h.stream)
}

type snapshotInput struct {
	Paging
	Tables []string `query:"tables" doc:"Default: all."`
}

func (h liveHandlers) snapshot(_ context.Context, in *snapshotInput) (*wire.Snapshot, error) {
	snapshot := &wire.Snapshot{Time: h.clock.Wall().UTC(), Tables: []wire.SnapshotTable{}}
	for _, table := range h.intake.Live().Tables(in.Tables...) {
		page := wire.SnapshotTable{LiveTable: table}
		page.Latest, page.LatestCount = pageOf(table.Latest, in.Offset, in.Limit)
		snapshot.Tables = append(snapshot.Tables, page)
	}
	return snapshot, nil
}

func topicsOf(r *http.Request) []string {
	var topics []string
	for topic := range strings.SplitSeq(strings.Join(r.URL.Query()["topics"], ","), ",") {
		if name := strings.TrimSpace(topic); name != "" {
			topics = append(topics, sample.CanonicalTableName(name))
		}
	}
	return topics
}

func (h liveHandlers) stream(w http.ResponseWriter, r *http.Request) {
	topics := topicsOf(r)
	if len(topics) > maxTopics {
		refuse(w, http.StatusBadRequest, "there are more than 100 topics; leave them out to get all")
		return
	}
	// Subscribing comes before the handshake, so that nothing written after the handshake is missed.
	who := callerOf(r.Context())
	reader, err := h.updates.Subscribe(who.Scope, topics)
	if err != nil {
		refuseWith(w, err)
		return
	}
	defer reader.Close()
	mark := h.markOfSamples(who.Scope)

	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{
		InsecureSkipVerify: true, // The guard has checked the Origin.
		// A browser that sent its token as one subprotocol needs the server to choose another.
		Subprotocols: []string{"gputally"},
	})
	if err != nil {
		return // Accept has answered.
	}
	defer func() { _ = conn.CloseNow() }()

	ctx, hangUp := context.WithCancel(conn.CloseRead(context.WithoutCancel(r.Context())))
	defer hangUp()
	go watchPongs(ctx, conn, hangUp)
	go watchRights(ctx, who, hangUp)
	if slices.Contains(topics, updates.Pulse) {
		go h.sendPulses(ctx, conn, who.Scope, mark)
	}
	if err := relay(ctx, reader, conn, who); errors.Is(err, bus.ErrClosed) {
		_ = conn.Close(websocket.StatusGoingAway, "the server is stopping")
	}
}

// relay sends a reader's messages until one side fails, or the caller loses their rights.
func relay(ctx context.Context, reader *bus.Reader, conn *websocket.Conn, who caller) error {
	for {
		message, err := reader.Next(ctx)
		if err != nil || !who.hasSameRights() {
			return err
		}
		if err := sendMessage(ctx, conn, message); err != nil {
			return err
		}
	}
}

func sendMessage(ctx context.Context, conn *websocket.Conn, message []byte) error {
	ctx, cancel := context.WithTimeout(ctx, maxStall)
	defer cancel()
	return conn.Write(ctx, websocket.MessageText, message)
}

func watchRights(ctx context.Context, who caller, hangUp func()) {
	defer hangUp()
	for follow.Sleep(ctx, rightsPeriod) {
		if !who.hasSameRights() {
			return
		}
	}
}

// watchPongs hangs up on a client that has answered no ping for maxStall. A client that is only slow
// misses some, since pings wait behind its messages.
func watchPongs(ctx context.Context, conn *websocket.Conn, hangUp func()) {
	silence := time.AfterFunc(maxStall, hangUp)
	defer silence.Stop()
	for follow.Sleep(ctx, pingPeriod) {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, maxStall)
			defer cancel()
			if conn.Ping(ctx) == nil {
				silence.Reset(maxStall)
			}
		}()
	}
}

// samplesMark changes whenever samples are written, and sometimes when they are only merged.
type samplesMark struct{ journalRows, journalBytes, rawBytes int64 }

func (h liveHandlers) markOfSamples(scope fleet.Scope) samplesMark {
	if h.samples == nil || !scope.All() {
		return samplesMark{}
	}
	usage := h.samples.Usage()
	return samplesMark{journalRows: usage.JournalRows, journalBytes: usage.JournalBytes, rawBytes: usage.RawBytes}
}

// sendPulses tells a reader whether there are new samples, without sending them: a page that shows a
// large fleet could not keep up with those. Scripts cannot see pings, so a pulse is a sign of life too.
func (h liveHandlers) sendPulses(ctx context.Context, conn *websocket.Conn, scope fleet.Scope, last samplesMark) {
	for follow.Sleep(ctx, pulsePeriod) {
		mark := h.markOfSamples(scope)
		message := fmt.Appendf(nil, `{"kind":%q,"samples":%t}`, updates.Pulse, mark != last)
		if sendMessage(ctx, conn, message) != nil {
			return
		}
		last = mark
	}
}
