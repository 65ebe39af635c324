# Tools that are not Go modules of ours are installed here by .ci/run.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gputally-tools
export PATH := $(TOOLS)/go:$(PATH):$(TOOLS)/kubernetes/bin:/usr/sbin:/sbin
# The bin folder of a Python with PyTorch, ruff and mypy.
export GPUTALLY_TEST_PYTHON ?= $(TOOLS)/python/bin
FUZZTIME ?= 30s
# Unbounded, shrinking each new input takes most of the time.
FUZZFLAGS = -fuzztime $(FUZZTIME) -fuzzminimizetime 10x

.PHONY: build static test race lint integration simulate fuzz bench

build: ## bin/gputally, which needs a C++ compiler for DuckDB
	CGO_ENABLED=1 go build -o bin/gputally ./cmd/gputally

static: ## bin/gputally-static, which has no sample store
	CGO_ENABLED=0 go build -trimpath -o bin/gputally-static ./cmd/gputally

test:
	go test ./...

RACE ?= ./internal/server/... ./internal/store/... ./internal/source/... ./internal/forward ./internal/agent ./internal/reducer ./internal/bus ./lifecycle ./probe ./train
race:
	go test -race $(RACE)

lint: node_modules
	go vet ./...
	CGO_ENABLED=0 go vet -trimpath ./...
	golangci-lint run
	npx biome ci
	npx tsc
	$(GPUTALLY_TEST_PYTHON)/ruff check
	$(GPUTALLY_TEST_PYTHON)/ruff format --check
	$(GPUTALLY_TEST_PYTHON)/mypy python/gputally python/inject bench/hook
	shellcheck -x .ci/run integration/testdata/*.sh

integration: build static node_modules ## Needs root, for Slurm's namespaces and a small disk
	go test -tags integration -count=1 -timeout 20m ./integration
	go test -tags integration -count=1 ./internal/store/postgres

simulate:
	go test ./internal/server -count=1 -timeout 20m -run SimulatedFleets -seeds 200

fuzz:
	go test ./internal/source/detect -run '^$$' -fuzz FuzzRead $(FUZZFLAGS)
	go test ./internal/source/detect -run '^$$' -fuzz FuzzTelemetry $(FUZZFLAGS)
	go test ./internal/source/detect -run '^$$' -fuzz FuzzTraining $(FUZZFLAGS)
	go test ./internal/diagnose -run '^$$' -fuzz FuzzJudge $(FUZZFLAGS)
	go test ./internal/source/influx -run '^$$' -fuzz FuzzParser $(FUZZFLAGS)
	go test ./internal/source/remotewrite -run '^$$' -fuzz FuzzRead $(FUZZFLAGS)
	go test ./internal/source/slurm -run '^$$' -fuzz FuzzPoll $(FUZZFLAGS)
	go test ./internal/activity -run '^$$' -fuzz FuzzRows $(FUZZFLAGS)
	go test ./internal/activity -run '^$$' -fuzz FuzzDecode $(FUZZFLAGS)
	go test ./internal/sample -run '^$$' -fuzz FuzzUnpack $(FUZZFLAGS)
	go test ./encode -run '^$$' -fuzz FuzzOthersReadItBack $(FUZZFLAGS)
	go test ./internal/literal -run '^$$' -fuzz FuzzValues $(FUZZFLAGS)
	go test ./internal/pricing -run '^$$' -fuzz FuzzParse $(FUZZFLAGS)
	go test ./internal/fleet -run '^$$' -fuzz FuzzExpandHosts $(FUZZFLAGS)
	go test ./internal/fleet -run '^$$' -fuzz FuzzEventRoundTrip $(FUZZFLAGS)

bench: build static node_modules ## Needs DuckDB's command line, VictoriaMetrics and node_exporter on the PATH
	go run ./bench/statement -gputally bin/gputally-static
	go run ./bench/month
	go run ./bench/samples
	go run ./bench/agent
	go test -tags integration ./integration -run '^$$' -bench 'LargeCluster|Dashboard' -timeout 30m
	go test ./internal/server -run '^$$' -bench Metrics -benchtime 20x
	go run ./bench/verdicts
	go test ./internal/diagnose ./train -run '^$$' -bench . -benchtime 3s
	$(GPUTALLY_TEST_PYTHON)/python bench/hook/overhead.py
	go test ./encode -run '^$$' -bench Line -count 5
	go test ./probe -run '^$$' -bench Call -count 5

node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch node_modules
