version: "2"
run:
  build-tags: [integration]
  timeout: 15m
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, nilerr, noctx, nolintlint, revive, rowserrcheck, unconvert, unparam, usetesting]
  settings:
    depguard:
      # Data moves one way: see docs/architecture.md.
      rules:
        fleet:
          files: ["**/internal/fleet/**", "**/encode/**", "!$test"]
          list-mode: strict
          allow: [$gostd]
        pure:
          files: ["**/internal/literal/**", "**/internal/pricing/**", "**/internal/ledger/**", "**/internal/usage/**", "**/internal/billing/**", "**/internal/sample/**", "**/internal/device/**", "**/internal/health/**", "**/internal/recorder/**", "**/internal/diagnose/**", "**/internal/step/**", "!$test"]
          deny:
            - {pkg: os, desc: pure packages do no I/O}
            - {pkg: net, desc: pure packages do no I/O}
            - {pkg: database, desc: pure packages do no I/O}
            - {pkg: github.com/gputally/gputally/internal/source, desc: the core knows no file format}
            - {pkg: github.com/gputally/gputally/internal/store, desc: the core knows no database}
        inputs:
          files: ["**/internal/literal/**", "**/internal/pricing/**", "**/internal/source/**", "**/internal/store/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/ledger, desc: records do not depend on what is made of them}
        public:
          files: ["**/probe/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/gputally/gputally/encode, github.com/prometheus/client_golang]
        lifecycle:
          files: ["**/lifecycle/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/gputally/gputally/internal/fleet, github.com/prometheus, github.com/cenkalti/backoff]
        train:
          files: ["**/train/**", "**/internal/monitor/**", "**/internal/step/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/gputally/gputally/internal/monitor, github.com/gputally/gputally/internal/step, github.com/prometheus, github.com/go-json-experiment]
        duckdb:
          files: ["!**/internal/store/columnar/sandbox/**"]
          deny:
            - {pkg: github.com/duckdb, desc: DuckDB runs only in processes that can be killed}
        inner:
          files: ["**/internal/**", "!**/internal/server/**", "!**/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/gputally/gputally/internal/export, desc: outputs depend on the rest}
            - {pkg: github.com/gputally/gputally/internal/server, desc: outputs depend on the rest}
            - {pkg: github.com/gputally/gputally/internal/cli, desc: outputs depend on the rest}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
