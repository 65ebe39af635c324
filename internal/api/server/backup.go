package server

import (
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/service/backup"
	"github.com/gputally/gputally/internal/store"
)

const backupPattern = "GET /api/v1/backup"

func (s *Server) addBackup(mux *router, api huma.API) {
	mux.HandleFunc(backupPattern, s.sendBackup)
	api.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "backup", Method: http.MethodGet, Path: "/api/v1/backup", Security: needsToken, Summary: "The data directory as it is now, as one file",
		Responses: map[string]*huma.Response{"200": {Description: "OK", Content: map[string]*huma.MediaType{"application/gzip": {}}}},
	})
}

func (s *Server) sendBackup(w http.ResponseWriter, r *http.Request) {
	if s.Simulated {
		refuse(w, http.StatusForbidden, "this is a demo, and its data would not be marked as simulated once it was restored")
		return
	} else if s.Backup == nil {
		refuse(w, http.StatusNotImplemented, "the books are in PostgreSQL; back them up with pg_dump, and check a restored copy with `gputally verify`")
		return
	}
	s.runs.Tick(r.Context(), true) // which saves them
	snapshot, err := s.Backup(r.Context())
	if errors.As(err, new(store.Damage)) && s.Samples != nil {
		_, _ = s.Samples.Check(r.Context()) // so that the store knows too, and its alert fires
	}
	if errors.Is(err, backup.ErrBusy) {
		refuse(w, http.StatusConflict, err.Error())
		return
	} else if err != nil {
		refuse(w, http.StatusInternalServerError, s.failure(r.Context(), "the backup", err).Error())
		return
	}
	defer snapshot.Close()
	w.Header().Set("Content-Type", "application/gzip")
	w.Header().Set("Content-Disposition", `attachment; filename="gputally-backup.tar.gz"`)
	if err := snapshot.Write(w); err != nil {
		noteInAudit(r.Context(), err.Error())
		panic(http.ErrAbortHandler) // so that the client sees a broken answer, and not a short one
	}
}
