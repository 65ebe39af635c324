package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/bus"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/source/follow"
)

const (
	livePath   = "/ws"
	pingPeriod = 15 * time.Second
	// pulseTopic is sent only to those who name it.
	pulseTopic  = "pulse"
	pulsePeriod = 2 * time.Second
	maxTopics   = 100
	// rightsPeriod is how soon a reader whose token was revoked is cut off.
	rightsPeriod = 250 * time.Millisecond
)

// Snapshot is the live state.
type Snapshot struct {
	Time   time.Time       `json:"time"`
	Tables []SnapshotTable `json:"tables" doc:"Those that were written to in the last ten minutes."`
}

// SnapshotTable has the page of a table's latest rows that was asked for.
type SnapshotTable struct {
	ingest.LiveTable
	LatestCount int `json:"latest_count" doc:"Before offset and limit, which apply to each table's latest rows."`
}

type (
	snapshotInput struct {
		Paging
		Tables []string `query:"tables" doc:"Default: all."`
	}
	snapshotOutput struct{ Body Snapshot }
)

func (s *Server) addLive(mux *router, api huma.API) {
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "snapshot", Method: http.MethodGet, Path: "/api/snapshot", Summary: "The latest rows. /ws streams those that follow",
	}), func(_ context.Context, in *snapshotInput) (*snapshotOutput, error) {
		snapshot := Snapshot{s.Now().UTC(), []SnapshotTable{}}
		for _, table := range s.intake.Live().Tables(in.Tables...) {
			page := SnapshotTable{LiveTable: table}
			page.Latest, page.LatestCount = pageOf(table.Latest, in.Offset, in.Limit)
			snapshot.Tables = append(snapshot.Tables, page)
		}
		return &snapshotOutput{snapshot}, nil
	})
	mux.HandleFunc("GET "+livePath, s.stream)
}

func (s *Server) stream(w http.ResponseWriter, r *http.Request) {
	var topics []string
	for topic := range strings.SplitSeq(strings.Join(r.URL.Query()["topics"], ","), ",") {
		if topic = strings.TrimSpace(topic); topic != "" {
			topics = append(topics, sample.Canonical(topic))
		}
	}
	if len(topics) > maxTopics {
		refuse(w, http.StatusBadRequest, "there are more than 100 topics; leave them out to get all")
		return
	}
	// This comes first, so that nothing written after the handshake is missed.
	who := callerOf(r.Context())
	reader, err := s.subscribe(who.Scope, topics)
	if errors.Is(err, bus.ErrCrowded) {
		w.Header().Set("Retry-After", strconv.Itoa(retrySeconds))
		refuse(w, http.StatusTooManyRequests, err.Error())
		return
	} else if err != nil {
		refuse(w, http.StatusForbidden, err.Error())
		return
	}
	defer reader.Close()
	stored := s.storedMark(who.Scope)
	// The guard has checked the Origin. A browser that sent its token as a protocol needs another to be chosen.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true, Subprotocols: []string{"gputally"}})
	if err != nil {
		return // it has answered
	}
	defer func() { _ = conn.CloseNow() }()
	ctx, stop := context.WithCancel(conn.CloseRead(context.WithoutCancel(r.Context())))
	defer stop()
	go ping(ctx, conn, stop)
	go func() {
		for follow.Sleep(ctx, rightsPeriod) && who.stillMay() { //nolint:revive // the condition does the work
		}
		stop()
	}()
	if slices.Contains(topics, pulseTopic) {
		go s.pulse(ctx, conn, stored)
	}
	for err == nil {
		var message []byte
		if message, err = reader.Next(ctx); err == nil && !who.stillMay() {
			return
		} else if err == nil {
			err = within(ctx, func(ctx context.Context) error { return conn.Write(ctx, websocket.MessageText, message) })
		}
	}
	if errors.Is(err, bus.ErrClosed) {
		_ = conn.Close(websocket.StatusGoingAway, "the server is stopping")
	}
}

// storedMark changes whenever samples are written, and sometimes when they are only merged.
func (s *Server) storedMark(scope fleet.Scope) (mark [3]int64) {
	if s.Samples != nil && scope.All() {
		usage := s.Samples.Usage()
		mark = [3]int64{usage.JournalRows, usage.JournalBytes, usage.RawBytes}
	}
	return mark
}

// pulse tells a reader that there are new samples without sending them, which a page that
// shows a large fleet could not keep up with. Scripts cannot see pings, so it shows life too.
func (s *Server) pulse(ctx context.Context, conn *websocket.Conn, stored [3]int64) {
	for follow.Sleep(ctx, pulsePeriod) {
		before := stored
		stored = s.storedMark(scopeOf(ctx))
		message := fmt.Appendf(nil, `{"kind":%q,"samples":%t}`, pulseTopic, stored != before)
		if within(ctx, func(ctx context.Context) error { return conn.Write(ctx, websocket.MessageText, message) }) != nil {
			return
		}
	}
}

func within(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stallTime)
	defer cancel()
	return work(ctx)
}

// ping calls gone if the client has answered none for stallTime. One that is only
// slow misses some, since they wait behind its messages.
func ping(ctx context.Context, conn *websocket.Conn, gone func()) {
	ticker, silence := time.NewTicker(pingPeriod), time.AfterFunc(stallTime, gone)
	defer ticker.Stop()
	defer silence.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			go func() {
				if within(ctx, conn.Ping) == nil {
					silence.Reset(stallTime)
				}
			}()
		}
	}
}
