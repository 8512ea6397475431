#!/bin/sh
# Usage: build.sh DIR [COMPILER FLAG]...
# Builds the stub as DIR/libnvidia-ml.so.1, against go-nvml's copy of nvml.h.
set -eu
out=$(mkdir -p "$1" && cd "$1" && pwd)
shift
cd "$(dirname "$0")"
go mod download github.com/NVIDIA/go-nvml
headers=$(go list -m -f '{{.Dir}}' github.com/NVIDIA/go-nvml)/pkg/nvml
"${CC:-cc}" -shared -fPIC -pthread -Wall -Werror -isystem "$headers" "$@" \
	-Wl,-soname,libnvidia-ml.so.1 -o "$out/libnvidia-ml.so.1" nvml.c
