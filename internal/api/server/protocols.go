package server

import (
	"cmp"
	"errors"
	"mime"
	"net/http"
	"strings"
	"unsafe"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/source/influx"
	"github.com/gputally/gputally/internal/source/otlp"
	"github.com/gputally/gputally/internal/source/remotewrite"
)

// influxProtocol ignores db, bucket and org: there is one set of tables.
type influxProtocol struct{ now func() int64 }

func (p influxProtocol) read(r *http.Request, write *ingest.Write) error {
	unit, err := sample.ParsePrecision(cmp.Or(r.URL.Query().Get("precision"), "ns"))
	if err != nil {
		return badRequest{http.StatusBadRequest, err}
	}
	body, err := readBody(r, write, "identity")
	if err == nil {
		err = write.ReserveRows(len(body))
	}
	if err != nil {
		return err
	}
	parser := influx.Parser{Unit: unit, DefaultTime: p.now()}
	return parser.Parse(strings.TrimPrefix(unsafe.String(unsafe.SliceData(body), len(body)), "\uFEFF"), write) // nothing else has body
}

func (p influxProtocol) done(w http.ResponseWriter, _ *http.Request, write *ingest.Write) {
	if write.Rejected == 0 {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	writeJSON(w, http.StatusBadRequest, influxError{"invalid", write.Summary(), write.Summary(), write.Rejections[0].Line})
}

// influxError has the fields of version 2's errors and of version 1's.
type influxError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	Error   string `json:"error"`
	Line    int    `json:"line,omitempty"`
}

var influxCodes = map[int]string{
	http.StatusBadRequest: "invalid", http.StatusRequestEntityTooLarge: "request too large", http.StatusUnsupportedMediaType: "unsupported media type",
	http.StatusTooManyRequests: "too many requests", http.StatusServiceUnavailable: "unavailable", http.StatusNotImplemented: "not implemented",
	http.StatusUnauthorized: "unauthorized", http.StatusForbidden: "forbidden",
}

func (influxProtocol) fail(w http.ResponseWriter, _ *http.Request, status int, message string) {
	writeJSON(w, status, influxError{Code: influxCodes[status], Message: message, Error: message})
}

type otlpProtocol struct {
	logs bool
	now  func() int64
}

const protobufType = "application/x-protobuf"

func mediaTypeOf(r *http.Request) (string, map[string]string) {
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // a bad one is ""
	return mediaType, parameters
}

func (p otlpProtocol) request(r *http.Request) otlp.Request {
	mediaType, _ := mediaTypeOf(r)
	request := otlp.Request{JSON: mediaType == "application/json", DefaultTime: p.now()}
	if p.logs {
		request.Signal = otlp.Logs
	}
	return request
}

func (p otlpProtocol) read(r *http.Request, write *ingest.Write) (err error) {
	request := p.request(r)
	if mediaType, _ := mediaTypeOf(r); !request.JSON && mediaType != protobufType && mediaType != "application/protobuf" {
		return badRequestf(http.StatusUnsupportedMediaType, "the Content-Type must be application/x-protobuf or application/json")
	}
	if request.Body, err = readBody(r, write, "identity"); err != nil {
		return err
	}
	weight := request.Weight()
	if weight > otlp.MaxWeight {
		return badRequestf(http.StatusRequestEntityTooLarge, "the request would take over 160 MiB to decode; send smaller batches")
	}
	if err := cmp.Or(write.Reserve(weight), write.ReserveRows(len(request.Body))); err != nil {
		return err
	}
	if err = request.Read(write); errors.As(err, new(otlp.Malformed)) {
		return badRequest{http.StatusBadRequest, err}
	}
	return err
}

func (p otlpProtocol) done(w http.ResponseWriter, r *http.Request, write *ingest.Write) {
	p.answer(w, r, http.StatusOK, p.request(r).Response(write.Rejected, write.Summary()))
}

func (p otlpProtocol) fail(w http.ResponseWriter, r *http.Request, status int, message string) {
	p.answer(w, r, status, p.request(r).Failure(message))
}

func (p otlpProtocol) answer(w http.ResponseWriter, r *http.Request, status int, body []byte) {
	w.Header().Set("Content-Type", protobufType)
	if p.request(r).JSON {
		w.Header().Set("Content-Type", "application/json")
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client may be gone
}

type remoteWriteProtocol struct{}

func (remoteWriteProtocol) read(r *http.Request, write *ingest.Write) error {
	// Version 2 would decode as an empty request of version 1, and be lost.
	_, parameters := mediaTypeOf(r)
	if cmp.Or(parameters["proto"], "prometheus.WriteRequest") != "prometheus.WriteRequest" {
		return badRequestf(http.StatusUnsupportedMediaType, "only remote write 1.0 is supported; set protobuf_message to prometheus.WriteRequest")
	}
	body, err := readBody(r, write, "snappy")
	if err == nil {
		err = write.ReserveRows(len(body))
	}
	if err == nil {
		err = remotewrite.Read(body, write)
	}
	if errors.Is(err, remotewrite.ErrMalformed) {
		return badRequest{http.StatusBadRequest, err}
	}
	return err
}

func (p remoteWriteProtocol) done(w http.ResponseWriter, r *http.Request, write *ingest.Write) {
	if write.Rejected > 0 {
		p.fail(w, r, http.StatusBadRequest, write.Summary())
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (remoteWriteProtocol) fail(w http.ResponseWriter, _ *http.Request, status int, message string) {
	http.Error(w, message, status)
}
