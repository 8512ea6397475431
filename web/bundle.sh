#!/bin/sh
# Copies the libraries that package.json declares from node_modules into web/static, each with its licence.
# With --check it copies nothing, and fails if a bundled file differs from its package's.
set -eu
cd "$(dirname "$0")"
action=cp
[ "${1-}" != --check ] || action=cmp
for file in uplot/LICENSE uplot/dist/uPlot.iife.min.js uplot/dist/uPlot.min.css \
	js-yaml/LICENSE js-yaml/dist/browser/js-yaml.esm.min.mjs; do
	mkdir -p "static/${file%%/*}"
	$action "../node_modules/$file" "static/${file%%/*}/${file##*/}"
done
