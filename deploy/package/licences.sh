#!/usr/bin/env bash
# Prints the licences of all that is linked into gputally.
set -euo pipefail
{
  echo "Go $(go env GOROOT)"
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/gputally | sort -u
  for dir in internal/api/web/static/third_party/*; do echo "${dir##*/} $dir"; done
} | while read -r name dir; do
  printf '\n==== %s ====\n\n' "$name"
  find "$dir" -maxdepth 1 -type f \( -iname 'licen[sc]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
done
