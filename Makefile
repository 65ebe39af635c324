# Tools that are not Go modules of ours are installed here by .ci/run.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gputally-tools
export PATH := $(TOOLS)/go:$(PATH):$(TOOLS)/kubernetes/bin:/usr/sbin:/sbin
FUZZTIME ?= 30s

.PHONY: build test race lint integration fuzz bench tools-dir

build: ## The static binary, as bin/gputally
	CGO_ENABLED=0 go build -trimpath -o bin/gputally ./cmd/gputally

test:
	go test ./...

race:
	go test -race ./internal/server/... ./internal/store/... ./internal/source/...

lint: node_modules
	go vet ./...
	golangci-lint run
	npx biome ci
	npx tsc
	shellcheck .ci/run integration/testdata/*.sh

integration: build ## Needs root, for Slurm's namespaces
	go test -tags integration -count=1 ./integration

fuzz:
	go test ./internal/source/detect -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZTIME)
	go test ./internal/literal -run '^$$' -fuzz FuzzValues -fuzztime $(FUZZTIME)
	go test ./internal/pricing -run '^$$' -fuzz FuzzParse -fuzztime $(FUZZTIME)
	go test ./internal/fleet -run '^$$' -fuzz FuzzExpandHosts -fuzztime $(FUZZTIME)
	go test ./internal/fleet -run '^$$' -fuzz FuzzEventRoundTrip -fuzztime $(FUZZTIME)

bench: build ## Needs DuckDB's command line on the PATH
	go run ./bench/statement

node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch node_modules

tools-dir:
	@echo $(TOOLS)
