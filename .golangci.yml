version: "2"
run:
  build-tags: [integration]
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, noctx, nolintlint, revive, rowserrcheck, unconvert, unparam, usetesting]
  settings:
    depguard:
      # Imports go down the layers only: see docs/internals/architecture.md.
      rules:
        app:
          files: ["${base-path}/internal/app/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
        sim:
          files: ["${base-path}/internal/sim/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
        api:
          files: ["${base-path}/internal/api/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
        service:
          files: ["${base-path}/internal/service/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
        agent:
          files: ["${base-path}/internal/agent/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
        delivery:
          files: ["${base-path}/internal/delivery/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
        store:
          files: ["${base-path}/internal/store/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/delivery, desc: imports go down the layers}
        source:
          files: ["${base-path}/internal/source/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/delivery, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/store, desc: imports go down the layers}
        training:
          files: ["${base-path}/internal/training/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/delivery, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/store, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/source, desc: imports go down the layers}
        accounting:
          files: ["${base-path}/internal/accounting/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/delivery, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/store, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/source, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/training, desc: imports go down the layers}
        text:
          files: ["${base-path}/internal/text/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/delivery, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/store, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/source, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/training, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/accounting, desc: imports go down the layers}
        model:
          files: ["${base-path}/internal/model/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/app, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/sim, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/api, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/service, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/agent, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/delivery, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/store, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/source, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/training, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/accounting, desc: imports go down the layers}
            - {pkg: github.com/gputally/gputally/internal/text, desc: imports go down the layers}
        pure:
          files:
            - ${base-path}/internal/model/**
            - ${base-path}/internal/accounting/**
            - ${base-path}/internal/training/**
            - "!$test"
          deny:
            - {pkg: os, desc: pure packages do no I/O}
            - {pkg: net, desc: pure packages do no I/O}
            - {pkg: database, desc: pure packages do no I/O}
        records:
          files: ["${base-path}/internal/source/**", "${base-path}/internal/store/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/accounting/ledger, desc: records do not depend on what is made of them}
        services:
          files: ["${base-path}/internal/service/**", "!$test"]
          deny:
            - {pkg: github.com/danielgtaylor/huma, desc: services return domain errors and the API chooses their status}
        duckdb:
          files: ["!${base-path}/internal/store/columnar/sandbox/**"]
          deny:
            - {pkg: github.com/duckdb, desc: DuckDB runs only in processes that can be killed}
        # Users import the public packages, and so get all that those depend on.
        standard-library-only:
          files:
            - ${base-path}/encode/**
            - ${base-path}/internal/api/client/**
            - ${base-path}/internal/model/fleet/**
            - "!$test"
          list-mode: strict
          allow: [$gostd]
        probe:
          files: ["${base-path}/probe/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/gputally/gputally/encode
            - github.com/gputally/gputally/internal/api/client
            - github.com/prometheus/client_golang
        lifecycle:
          files: ["${base-path}/lifecycle/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/gputally/gputally/internal/api/client
            - github.com/gputally/gputally/internal/model/fleet
            - github.com/prometheus
            - github.com/cenkalti/backoff
        train:
          files:
            - ${base-path}/train/**
            - ${base-path}/internal/training/monitor/**
            - ${base-path}/internal/model/step/**
            - "!$test"
          list-mode: strict
          allow:
            - $gostd
            - github.com/gputally/gputally/internal/api/client
            - github.com/gputally/gputally/internal/training/monitor
            - github.com/gputally/gputally/internal/model/step
            - github.com/prometheus
            - github.com/go-json-experiment
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
