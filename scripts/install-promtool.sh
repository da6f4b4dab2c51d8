#!/bin/sh
# Puts promtool in the cache, unless it is there or on PATH. Installing Debian's
# package would start a Prometheus server, so it is only unpacked.
set -eu

bin=${CACHE:-$HOME/.cache/sublet}/bin
if [ -x "$bin/promtool" ] || command -v promtool >/dev/null 2>&1; then
	exit 0
fi
if ! command -v apt-get >/dev/null 2>&1; then
	command -v brew >/dev/null 2>&1 && exec brew install prometheus
	echo "Neither apt nor Homebrew is here. Put Prometheus's promtool on PATH, then try again." >&2
	exit 1
fi

echo "Installing promtool in $bin" >&2
mkdir -p "$bin"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Lists of its own need no root, and are never out of date.
mkdir -p lists/partial
apt() { apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" "$@" >&2; }
apt update || true
apt download promtool 2>/dev/null || apt download prometheus # Debian 13 has it in a package of its own.
dpkg-deb --extract ./*.deb .
mv usr/bin/promtool "$bin/promtool"
