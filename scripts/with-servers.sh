#!/bin/sh
# Runs a command with SUBLET_TEST_SERVERS listing the servers to test against:
# the system's own and, where micromamba can install them, Redis 8 and Valkey 9.
# CI=true makes those two required. A list that is already set is left alone.
set -eu

cache=${CACHE:-$HOME/.cache/sublet}

# add_from_conda DIRECTORY PROGRAM VERSION
add_from_conda() {
	server=$cache/$1/bin/$2
	if [ ! -x "$server" ] && command -v micromamba >/dev/null 2>&1; then
		echo "Installing $2 $3 in $cache/$1" >&2
		rm -rf "${cache:?}/$1" # what an interrupted install left
		micromamba create -q -y -p "$cache/$1" -c conda-forge "$2=$3" >&2 || true
	fi
	if [ -x "$server" ]; then
		SUBLET_TEST_SERVERS=$SUBLET_TEST_SERVERS:$server
	elif [ "${CI:-}" = true ]; then
		echo "CI needs $2 $3, which micromamba installs from conda-forge; it is missing or it failed." >&2
		exit 1
	else
		echo "Going on without $2 $3, which needs micromamba and conda-forge." >&2
	fi
}

if [ -z "${SUBLET_TEST_SERVERS:-}" ]; then
	"$(dirname "$0")/install.sh" server
	SUBLET_TEST_SERVERS=$(command -v redis-server || command -v valkey-server)
	add_from_conda redis8 redis-server 8
	add_from_conda valkey9 valkey-server 9
fi
export SUBLET_TEST_SERVERS
exec "$@"
