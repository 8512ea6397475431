# The archives, the wheel and the images are built and used as a user would, and the workflow that publishes them is checked.
. .ci/lib.sh
store=$TOOLS/containers
export TENSORD_DIST=$PWD/dist CONTAINERS_STORAGE_CONF=$store/storage.conf BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

make_stand_ins() {
	need_apt buildah buildah
	need_apt debootstrap debootstrap
	[ ! -e "$store/complete" ] || return 0
	mkdir -p "$store"
	printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/images"\nrunroot = "%s/run"\n' "$store" "$store" >"$CONTAINERS_STORAGE_CONF"
	release/stand-ins.sh "$CUDA"
	touch "$store/complete"
}

if [ "$(id -u)" != 0 ]; then
	echo "debootstrap and buildah need root, so the images are not tried" >&2
	unset CONTAINERS_STORAGE_CONF
else
	make_stand_ins & # it mostly waits for the network and the disk
	stand_ins=$!
fi

need_apt qemu-aarch64 qemu-user
need_conda actionlint actionlint shellcheck
actionlint .github/workflows/*.yml

# With no cross compiler, the other architecture's build shows that the code needs neither cgo nor x86's assembly.
rm -rf dist
CROSS_CC= make --silent dist wheel DISTFLAGS= VERSION=v0.0.0-ci
go mod download # the image's build finds them in the cache, since a stand-in has no network to rely on
[ -z "${stand_ins:-}" ] || wait "$stand_ins"
"$PYTHON" -m pytest -q e2e/test_release.py
