package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/store"
)

// protocol is one way to write samples, with the answers that its clients expect.
type protocol interface {
	// read gives the rows of a request to the write.
	read(r *http.Request, write *ingest.Write) error
	// done answers a request whose rows were all stored or rejected.
	done(w http.ResponseWriter, r *http.Request, write *ingest.Write)
	fail(w http.ResponseWriter, r *http.Request, status int, message string)
}

type writeRoute struct {
	path, name, summary, mediaType string
	protocol
}

func (s *Server) writeRoutes() []writeRoute {
	lines := influxProtocol{s.sampleTime}
	const line, protobuf = "text/plain", "application/x-protobuf"
	return []writeRoute{
		{"/write", ingest.Influx, "Influx line protocol, as InfluxDB 1 takes it", line, lines},
		{"/api/v2/write", ingest.Influx, "Influx line protocol, as InfluxDB 2 takes it", line, lines},
		{"/v1/influxdb/write", ingest.Influx, "Influx line protocol, on GreptimeDB's path for version 1", line, lines},
		{"/v1/influxdb/api/v2/write", ingest.Influx, "Influx line protocol, on GreptimeDB's path for version 2", line, lines},
		{"/v1/metrics", ingest.OTLP, "OTLP/HTTP metrics, in protobuf or JSON", protobuf, otlpProtocol{logs: false, now: s.sampleTime}},
		{"/v1/logs", ingest.OTLP, "OTLP/HTTP logs, in protobuf or JSON", protobuf, otlpProtocol{logs: true, now: s.sampleTime}},
		{"/api/v1/write", ingest.RemoteWrite, "Prometheus remote write 1.0", protobuf, remoteWriteProtocol{}},
	}
}

// sampleTime is for samples that have none. Whole milliseconds take less room.
func (s *Server) sampleTime() int64 { return sample.Floor(s.Now().UnixNano(), sample.Millisecond) }

func (s *Server) addWrites(mux *router, api huma.API) {
	for _, route := range s.writeRoutes() {
		mux.HandleFunc("POST "+route.path, func(w http.ResponseWriter, r *http.Request) { s.write(w, r, route) })
		api.OpenAPI().AddOperation(&huma.Operation{
			OperationID: "write" + strings.ReplaceAll(route.path, "/", "-"), Method: http.MethodPost, Path: route.path, Security: needsToken, Summary: route.summary,
			RequestBody: &huma.RequestBody{Content: map[string]*huma.MediaType{route.mediaType: {}}},
			Responses:   map[string]*huma.Response{"default": {Description: "As the protocol specifies. Send again after 429 and 503."}},
		})
	}
	// Influx clients ask these before they write.
	for _, prefix := range []string{"", "/v1/influxdb"} {
		mux.HandleFunc("GET "+prefix+"/ping", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
		mux.HandleFunc("GET "+prefix+"/health", func(w http.ResponseWriter, _ *http.Request) {
			writeJSON(w, http.StatusOK, map[string]string{"name": "gputally", "status": "pass"})
		})
	}
}

// badRequest is a write that is refused whole, and should not be sent again.
type badRequest struct {
	status int
	error
}

func badRequestf(status int, format string, args ...any) error {
	return badRequest{status, fmt.Errorf(format, args...)}
}

func (s *Server) write(w http.ResponseWriter, r *http.Request, route writeRoute) {
	if s.Samples == nil {
		route.fail(w, r, http.StatusNotImplemented, store.ErrNoSamples.Error())
		return
	}
	limitBody(w, r)
	write := s.intake.Begin(r.Context(), route.name)
	write.Check = callerOf(r.Context()).RowCheck()
	err := route.read(r, write)
	if err == nil {
		err = write.Flush()
	}
	if write.Close(); err == nil {
		route.done(w, r, write)
		return
	}
	// Whatever is not the client's fault is 503, the one 5xx that all of them retry.
	status, cause, bad := http.StatusServiceUnavailable, "error", badRequest{}
	switch {
	case errors.As(err, &bad):
		status, cause = bad.status, "malformed"
		if status == http.StatusRequestEntityTooLarge {
			cause = "too_large"
		}
	case errors.As(err, new(access.Forbidden)):
		// Not 400, after which an agent would drop its rows. They wait until its token is put right.
		status, cause = http.StatusForbidden, "forbidden"
	case errors.Is(err, store.ErrBusy) && route.name == ingest.RemoteWrite:
		cause = "overload" // by default, Prometheus drops what is answered with 429
	case errors.Is(err, store.ErrBusy):
		status, cause = http.StatusTooManyRequests, "overload"
	case errors.Is(err, store.ErrFull):
		cause = "disk_full"
	case errors.Is(err, store.ErrUnavailable):
		cause = "unavailable"
	case r.Context().Err() == nil:
		s.Log.Error("storing samples", "error", err)
	}
	if s.refused.WithLabelValues(route.name, cause).Inc(); bad.error == nil {
		w.Header().Set("Retry-After", strconv.Itoa(retrySeconds))
		_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would not see the answer
	}
	route.fail(w, r, status, strings.ToValidUTF8(err.Error(), "\uFFFD"))
}

const retrySeconds = 2
