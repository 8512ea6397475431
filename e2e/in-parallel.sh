#!/usr/bin/env bash
# Shares tests among processes, each with a server of its own. On a GPU, compiling kernels takes most of the time.
#
#   TENSORD_REQUIRE_GPU=1 e2e/in-parallel.sh 16 e2e/test_numpy.py -k cuda
set -u
count=$1
shift
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

pids=()
for ((shard = 0; shard < count; shard++)); do
	TENSORD_SHARD=$shard/$count OPENBLAS_NUM_THREADS=1 "${PYTHON:-python3}" -m pytest -q --tb=short -p no:cacheprovider \
		--basetemp "$logs/tmp$shard" "$@" >"$logs/$shard" 2>&1 &
	pids+=("$!")
done

failed=0
for shard in "${!pids[@]}"; do
	if wait "${pids[shard]}"; then
		tail -n 1 "$logs/$shard"
	else
		failed=$((failed + 1))
		cat "$logs/$shard"
	fi
done
echo "$failed of $count processes failed"
[ "$failed" = 0 ]
