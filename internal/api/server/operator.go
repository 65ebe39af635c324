package server

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/klauspost/compress/gzhttp"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/errs"
)

const (
	maxScrapes = 8
	notReady   = "the books are not ready"
)

// operatorHandlers serve those who run the server: probes, metrics, reloads and backups.
type operatorHandlers struct {
	options Options
	scrapes chan struct{}
}

func newOperatorHandlers(options Options) operatorHandlers {
	return operatorHandlers{options: options, scrapes: make(chan struct{}, maxScrapes)}
}

func (h operatorHandlers) register(r *router) {
	addJSON(r, route{pattern: "GET /healthz", id: "health", summary: "Whether the process is up"}, h.health)
	addJSON(r, route{pattern: "GET /readyz", id: "ready", summary: "Whether the books are loaded and readable"}, h.ready)
	addJSON(r, route{
		pattern:     "POST /api/v1/reload",
		id:          "reload",
		summary:     "Read prices, budgets, alerts, token files and groups again",
		description: "If anything is wrong with them, the old ones stay.",
	}, h.reload)
	r.addRaw(route{
		pattern: "GET /metrics",
		id:      "metrics",
		summary: "The server's own metrics and those of live jobs, for Prometheus",
		details: answersWith("text/plain"),
	}, gzhttp.GzipHandler(http.HandlerFunc(h.metrics)))
	r.addRaw(route{
		pattern: backupPattern,
		id:      "backup",
		summary: "The data directory as it is now, as one file",
		details: answersWith("application/gzip"),
	}, h.backup)
}

func answersWith(mediaType string) huma.Operation {
	return huma.Operation{Responses: map[string]*huma.Response{"200": {Description: "OK", Content: contentOfType(mediaType)}}}
}

// probeBody is the answer of a probe that passes.
type probeBody struct {
	Status string `json:"status"`
}

func (operatorHandlers) health(context.Context, *noInput) (probeBody, error) {
	return probeBody{Status: "ok"}, nil
}

func (h operatorHandlers) ready(ctx context.Context, _ *noInput) (probeBody, error) {
	if !h.options.IsReady(ctx) {
		return probeBody{}, errs.New(errs.Unavailable, notReady)
	}
	return probeBody{Status: "ok"}, nil
}

func (h operatorHandlers) reload(ctx context.Context, _ *noInput) (*wire.Reloaded, error) {
	reloaded, err := h.options.Reload(ctx)
	if err != nil {
		noteInAudit(ctx, err.Error())
		return nil, errs.Wrap(errs.Invalid, err)
	}
	return reloaded, nil
}

func (h operatorHandlers) metrics(w http.ResponseWriter, r *http.Request) {
	select {
	case h.scrapes <- struct{}{}:
		defer func() { <-h.scrapes }()
		h.options.Metrics.Serve(w, r, scopeOf(r.Context()))
	default:
		refuse(w, http.StatusServiceUnavailable, "too many scrapes are under way")
	}
}

func (h operatorHandlers) backup(w http.ResponseWriter, r *http.Request) {
	if h.options.Simulated {
		refuse(w, http.StatusForbidden, "this is a demo, and its data would not be marked as simulated once it was restored")
		return
	}
	if h.options.Backup == nil {
		refuse(w, http.StatusNotImplemented,
			"the books are in PostgreSQL; back them up with pg_dump, and check a restored copy with `gputally verify`")
		return
	}
	snapshot, err := h.options.Backup(r.Context())
	if err != nil {
		refuseWith(w, errs.Failed("the backup", err))
		return
	}
	defer snapshot.Close()

	w.Header().Set("Content-Type", "application/gzip")
	w.Header().Set("Content-Disposition", `attachment; filename="gputally-backup.tar.gz"`)
	if err := snapshot.Write(w); err != nil {
		noteInAudit(r.Context(), err.Error())
		// This breaks the connection, so that the client does not take a short answer for a whole one.
		panic(http.ErrAbortHandler)
	}
}
