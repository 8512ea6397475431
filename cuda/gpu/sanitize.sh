#!/usr/bin/env bash
# Runs the kernels' cases under one of compute-sanitizer's tools, shared among processes.
#
#   go test -c -o bin/gpu.test ./cuda/gpu && cuda/gpu/sanitize.sh bin/gpu.test racecheck
set -u
binary=$1 tool=$2 shards=${3:-8}
tests='^Test(Cases|CasesWithoutTheLibrary|HalfPrecision|KernelsOfLargeWork|LayersOfOtherArchitectures|EachConfig|FoldedNormsInEachConfig|EachFlashConfig|Skinny|PagedAttention.*|Sampling|IntegerProducts)$'
logs=$(mktemp -d)

pids=()
for ((shard = 0; shard < shards; shard++)); do
	TENSORD_REQUIRE_GPU=1 TENSORD_SHARD=$shard/$shards compute-sanitizer --tool "$tool" --error-exitcode 9 --print-limit 10 \
		"$binary" -test.v -test.parallel 2 -test.run "$tests" -test.skip /emulated >"$logs/$shard" 2>&1 &
	pids+=("$!")
done

status=0
for pid in "${pids[@]}"; do
	wait "$pid" || status=1
done
grep -h '^=========.*SUMMARY\|--- FAIL' "$logs"/*
echo "$tool: $(cat "$logs"/* | grep -c -- '--- PASS: .*/case/') cases passed; the logs are in $logs"
exit $status
