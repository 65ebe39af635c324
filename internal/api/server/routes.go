package server

import (
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/audit"
)

// patternsByNeed says who may reach each route. One that is not here is for admins.
var patternsByNeed = map[access.Need][]string{
	access.Nothing: {
		"GET /{$}", "GET /static/{file...}", "GET /healthz", "GET /readyz", "GET /ping", "GET /health", "GET /v1/influxdb/ping", "GET /v1/influxdb/health",
		"GET /api/openapi.json", "GET /api/openapi.yaml", "GET /api/openapi-3.0.json", "GET /api/openapi-3.0.yaml",
		"GET /auth/login", "GET /auth/callback", "POST /auth/logout",
	},
	access.ReadingOwn: {
		"GET /api/v1/statement", "GET /api/v1/jobs", "GET /api/v1/jobs/{id}", "GET /api/v1/queues", "GET /api/v1/findings", "GET /api/v1/invoices",
		"GET /api/v1/budgets", "GET /api/v1/alerts", "GET /api/v1/clusters", "GET /api/v1/events", "GET /api/v1/runs", "GET /api/v1/runs/{run}",
		"GET /api/v1/steps/heatmap", "GET /api/v1/logs", "GET /metrics", "GET /ws",
	},
	access.ReadingAll: {
		"POST /api/v1/sql", "GET /api/v1/tables", "GET /api/snapshot", "GET /api/v1/nodes", "GET /api/v1/nodes/metrics", "GET /api/v1/activity",
		"GET /api/v1/faults", "GET /api/v1/gpus", "GET /api/v1/gpus/history", "GET /api/v1/gpus/processes", "GET /api/v1/probes", "GET /api/v1/fleet",
		"GET /api/v1/sources", "GET /api/v1/search", "GET /api/v1/prices", "GET /api/v1/periods", "GET /api/v1/periods/verify",
		"GET /api/v1/imports", "GET /api/v1/prices/versions", "POST " + pricePreviewPath,
	},
	access.Following: {"GET /api/v1/clusters/resume"},
	access.SendingSamples: {
		"POST /write", "POST /api/v2/write", "POST /v1/influxdb/write", "POST /v1/influxdb/api/v2/write", "POST /v1/metrics", "POST /v1/logs",
		"POST /api/v1/write",
	},
	access.SendingEvents: {postEventsPattern},
	access.SendingSteps:  {"POST /api/v1/steps"},
	access.Importing:     {importPattern},
}

// NeedOf returns what a route, such as "GET /metrics", asks of its caller.
func NeedOf(pattern string) access.Need {
	for need, patterns := range patternsByNeed {
		if slices.Contains(patterns, pattern) {
			return need
		}
	}
	return access.Administering
}

// router knows the need of each route that it was given.
type router struct {
	mux   *http.ServeMux
	needs map[string]access.Need
}

func (r *router) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	r.needs[pattern] = NeedOf(pattern)
	r.mux.HandleFunc(pattern, handler)
}

func (r *router) ServeHTTP(w http.ResponseWriter, request *http.Request) { r.mux.ServeHTTP(w, request) }

// Routes returns the pattern of each, in order.
func (s *Server) Routes() []string { return slices.Sorted(maps.Keys(s.routes().needs)) }

func (s *Server) routes() *router {
	mux := &router{http.NewServeMux(), map[string]access.Need{}}
	config := huma.DefaultConfig("gputally", s.Version)
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "/api/openapi", "", "", nil
	config.RejectUnknownQueryParameters = true // a misspelt filter must not widen a bill
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		"token": {Type: "http", Scheme: "bearer", Description: "Needed by all but the user who started a server that has no tokens."},
	}
	config.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", schemaName)
	api := humago.New(mux, config)
	s.addProbes(api)
	s.addStatements(api)
	s.addJobs(api)
	s.addFindings(api)
	s.addPeriods(api)
	s.addInvoices(api)
	s.addAlerts(api)
	s.addSilences(api)
	s.addClusters(api)
	s.addEvents(api)
	s.addImport(api)
	s.addImports(api)
	s.addPriceVersions(api)
	s.addPriceEditing(api)
	s.addBudgets(api)
	s.addWrites(mux, api)
	s.addSteps(mux, api)
	s.addRuns(api)
	s.addSQL(api)
	s.addTelemetry(api)
	s.addActivity(api)
	s.addFaults(api)
	s.addTables(api)
	s.addLive(mux, api)
	s.addMetrics(mux, api)
	s.addDashboard(mux, api)
	s.addSignIn(mux)
	s.addTokens(api)
	s.addAudit(api)
	s.addReload(api)
	s.addBackup(mux, api)
	return mux
}

// schemaName leaves the name Finding to those of training runs, under which clients know them.
func schemaName(t reflect.Type, hint string) string {
	switch t {
	case reflect.TypeFor[findings.Finding]():
		return "LossFinding"
	case reflect.TypeFor[audit.Entry](), reflect.TypeFor[audit.Outcome]():
		return "Audit" + t.Name()
	}
	return huma.DefaultSchemaNamer(t, hint)
}

var needsToken = []map[string][]string{{"token": {}}}
