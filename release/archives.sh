#!/usr/bin/env bash
# Writes an archive for each architecture named, and their checksums, into dist/. `make dist` runs it and sets its variables.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
files=$work/files

# add PATH... copies from the checkout, without what tools leave there.
add() {
	tar -c --exclude={__pycache__,node_modules,.mypy_cache,.ruff_cache,typescript/build,typescript/schema.ts} "$@" | tar -x -C "$files"
}

# missing prints what the pages link to, and the archive lacks so far.
missing() {
	local page link target
	(cd "$files" && grep -roE --include '*.md' '\]\([^):# ]+[)#]') | while IFS=: read -r page link; do
		target=$(realpath -ms --relative-to . "$(dirname "$page")/${link:2:-1}")
		[ -e "$files/$target" ] || [ ! -e "$target" ] || [[ $target = ..* ]] || echo "$target"
	done | sort -u
}

licences() {
	local module folder file
	$GO list $TAGS -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/server | sort -u |
		cat <(echo "Go $($GO env GOROOT)") - <(for folder in web/static/*; do echo "${folder##*/} $folder"; done) |
		while read -r module folder; do
			for file in "$folder"/{LICEN[CS]E,NOTICE}*; do
				[ ! -f "$file" ] || printf '\n== %s ==\n\n%s\n' "$module" "$(cat "$file")"
			done
		done
}

mkdir "$files"
add LICENSE openapi.yaml docs examples deploy api/python api/typescript docker-compose.yml .dockerignore
cp release/README.md.in "$files/README.md"
sed -e '/ AS build$/r release/build-stage.Dockerfile' -e '/ AS build$/,/^$/d' Dockerfile >"$files/Dockerfile"
while mapfile -t linked < <(missing) && [ ${#linked[@]} -gt 0 ]; do
	add "${linked[@]}"
done

mkdir -p dist
archives=()
for arch in "$@"; do
	case $arch in
	"$($GO env GOHOSTARCH)") compiler=$($GO env CC) ;;
	amd64) compiler=${CROSS_CC-x86_64-linux-gnu-gcc} ;;
	arm64) compiler=${CROSS_CC-aarch64-linux-gnu-gcc} ;;
	*) echo "the architectures are amd64 and arm64, not $arch" >&2 && exit 2 ;;
	esac
	name=tensord-$VERSION-linux-$arch
	export GOOS=linux GOARCH=$arch CGO_ENABLED=${cgo:=${CGO_ENABLED:-1}}
	if [ "$cgo" = 0 ] || [ "$($GO env GOHOSTOS)" != linux ] || ! command -v "${compiler%% *}" >/dev/null; then
		CGO_ENABLED=0 name=$name-cpu
		echo "$name cannot use a GPU: that takes cgo on Linux, with the C compiler ${compiler:-for $arch}" >&2
	fi
	cp -R "$files" "$work/$name"
	CC=$compiler $GO build $TAGS $DISTFLAGS -ldflags "-s -w -X main.release=$VERSION" -o "$work/$name/tensord" ./cmd/server
	licences >"$work/$name/THIRD_PARTY_LICENSES"
	tar -C "$work" --owner 0 --group 0 -czf "dist/$name.tar.gz" "$name"
	archives+=("$name.tar.gz")
done
cd dist
sha256sum "${archives[@]}" | tee SHA256SUMS
