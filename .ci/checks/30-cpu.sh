#!/usr/bin/env bash
# The CPU backend's assembly is what its generator writes, and its benchmark runs.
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

# The benchmark fails on an answer that differs from its peer's. Times this short mean nothing.
cases=(matmul:200 ${TENSORD_SHARED:+"$TENSORD_SHARED"/real-models/*})
for isa in '' go; do
  TENSORD_CPU_ISA=$isa env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE \
    "$PYTHON" bench/cpu/against_peers.py --rounds 1 --seconds 0.01 "${cases[@]}" >/dev/null
done
"$PYTHON" bench/cpu/quantized.py --rounds 1 --seconds 0.01 --folder "$fresh" nbits.0:1 nbits.4:1 >/dev/null
