#!/usr/bin/env bash
# The CPU backend's assembly is what its generator writes, and other processors build without it.
set -euo pipefail

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
go run -C internal/cpu/asmgen . "$fresh"
for file in "$fresh"/*; do
  if ! cmp "$file" "internal/cpu/vec/${file##*/}"; then
    echo "run: go generate ./internal/cpu/vec" >&2
    exit 1
  fi
done

CGO_ENABLED=0 GOARCH=arm64 go build -o /dev/null ./cmd/server
