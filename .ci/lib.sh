# Shared by .ci/run and the scripts in .ci/checks. Source it from the repository root.
set -euo pipefail

TOOLS=${TENSORD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tensord-tools}

# need_apt COMMAND PACKAGE... installs Debian's packages unless the command exists.
need_apt() {
	command -v "$1" >/dev/null && return
	local as_root=()
	[ "$(id -u)" = 0 ] || as_root=(sudo)
	mkdir -p "$TOOLS"
	{
		flock 9 # checks run side by side, and apt does not wait for itself
		command -v "$1" >/dev/null && return
		"${as_root[@]}" apt-get update -qq 9>&-
		"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${@:2}" >/dev/null 9>&-
	} 9>"$TOOLS/apt.lock"
}

# conda_env PACKAGE... prints a folder that holds these conda-forge packages.
conda_env() {
	local folder
	folder=$TOOLS/$(cksum <<<"$*" | cut -d' ' -f1)
	if [ ! -e "$folder/complete" ]; then
		command -v micromamba >/dev/null || { echo "micromamba is needed to install $*" >&2; return 1; }
		rm -rf "$folder"
		micromamba create -y -q -p "$folder" -c conda-forge "$@" >&2 || return
		touch "$folder/complete"
	fi
	echo "$folder"
}

# pip_folder PACKAGE... prints a folder for PYTHONPATH that holds these packages from PyPI.
pip_folder() {
	local folder
	folder=$TOOLS/pip-$(cksum <<<"$*" | cut -d' ' -f1)
	if [ ! -e "$folder/complete" ]; then
		rm -rf "$folder"
		"$PYTHON" -m pip install -q --root-user-action ignore --no-compile --target "$folder" "$@" >&2 || return
		touch "$folder/complete"
	fi
	echo "$folder"
}

# need_conda COMMAND PACKAGE... installs conda-forge's packages unless the command exists.
need_conda() {
	command -v "$1" >/dev/null && return
	local folder
	folder=$(conda_env "${@:2}")
	PATH=$PATH:$folder/bin
}

started_servers=()

stop_servers() {
	local pid
	for pid in "${started_servers[@]}"; do
		kill "$pid" 2>/dev/null && wait "$pid" 2>/dev/null || true
	done
	started_servers=()
}

# start_server ARG... serves on a free port until the script ends, and sets TENSORD_URL and TENSORD_HOSTPORT.
start_server() {
	local log
	log=$(mktemp)
	bin/tensord serve --addr 127.0.0.1:0 "$@" >"$log" 2>&1 &
	started_servers+=("$!")
	trap stop_servers EXIT
	for _ in $(seq 300); do
		TENSORD_HOSTPORT=$(grep -oE '127\.0\.0\.1:[1-9][0-9]*' "$log" | head -n 1 || true)
		if [ -n "$TENSORD_HOSTPORT" ] && curl -fs -o /dev/null "http://$TENSORD_HOSTPORT/v2/health/ready"; then
			export TENSORD_HOSTPORT TENSORD_URL=http://$TENSORD_HOSTPORT
			return
		fi
		sleep 0.1
	done
	echo "the server did not become ready:" >&2
	cat "$log" >&2
	return 1
}
