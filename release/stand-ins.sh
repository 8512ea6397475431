#!/usr/bin/env bash
# Makes images under the names that the Dockerfile starts from, for a machine that reaches Debian's packages but no registry.
# Usage, as root: stand-ins.sh CUDA_FOLDER. Set CONTAINERS_STORAGE_CONF, so that they do not replace the real ones.
set -euo pipefail
cd "$(dirname "$0")/.."
: "${CONTAINERS_STORAGE_CONF:?}"
cuda=$1
exec >/dev/null

# named PREFIX prints the Dockerfile's image that starts so.
named() { grep -oP -h "(?<=^FROM |_IMAGE=)$1\S+" Dockerfile release/build-stage.Dockerfile; }

debian=$(buildah from scratch)
root=$(buildah mount "$debian")
debootstrap --variant=minbase bookworm "$root"
rm "$root"/var/cache/apt/archives/*.deb
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$debian"
buildah commit --quiet "$debian" "$(named debian)"

# NVRTC is NVIDIA's own, where its image has it. cuBLASLt has 500 MB and is opened only with a GPU, so it is an empty file.
nvidia=$(buildah from --pull-never "$(named debian)")
root=$(buildah mount "$nvidia")
mkdir -p "$root/usr/local/cuda/lib64"
cp -P "$cuda"/targets/*/lib/lib{nvrtc,nvrtc-builtins}.so.* "$root/usr/local/cuda/lib64"
touch "$root/NGC-DL-CONTAINER-LICENSE" "$root/usr/local/cuda/lib64/libcublasLt.so.13"
buildah commit --quiet "$nvidia" "$(named nvidia/cuda)"

# A build mounts this machine's Go and its caches, and must then not use -trimpath, which would compile everything anew.
golang=$(buildah from --pull-never "$(named debian)")
buildah run --env DEBIAN_FRONTEND=noninteractive "$golang" \
	apt-get install -qq -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io ca-certificates gcc libc6-dev make
buildah config --env "PATH=$(go env GOROOT)/bin:/usr/bin:/usr/sbin" --env "GOMODCACHE=$(go env GOMODCACHE)" --env "GOCACHE=$(go env GOCACHE)" \
	--env DISTFLAGS= "$golang"
buildah commit --quiet "$golang" "$(named golang)"
buildah tag "$(named golang)" "$(named buildpack-deps)"

buildah rm "$debian" "$nvidia" "$golang"
