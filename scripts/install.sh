#!/bin/sh
# Installs, by apt or Homebrew, those of the named programs that are missing.
# "server" stands for either redis-server or valkey-server, and "java" for a JDK and Maven.
# "laravel", "django" and "sidekiq" are Debian's packages, with the Redis client of each.
set -eu

# Debian puts nutcracker in /usr/sbin, which is not on a user's PATH.
PATH=$PATH:/usr/sbin

have() { command -v "$1" >/dev/null 2>&1; }

have_debs() {
	for package; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || return 1
	done
}

# The server is kept off PATH. test/harness/pgtest looks in the same places.
have_postgres() {
	for path in /usr/lib/postgresql/* /opt/homebrew/opt/postgresql* /usr/local/opt/postgresql*; do
		[ ! -x "$path/bin/postgres" ] || return 0
	done
	return 1
}

# Debian's package would otherwise create a system cluster, and start it.
forbid_cluster() {
	setting=/etc/postgresql-common/createcluster.d/sublet-install.conf
	as_root mkdir -p "${setting%/*}"
	trap 'as_root rm -f "$setting"' EXIT
	trap 'exit 1' HUP INT TERM
	echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
}

# Some of Debian's packages enable a system service, and start it.
disable_service() {
	if [ -d /run/systemd/system ]; then
		as_root systemctl disable --quiet --now "$1.service"
	else
		as_root rm -f "/etc/systemd/system/multi-user.target.wants/$1.service"
	fi
}

fail() {
	echo "$*" >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" -eq 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		fail "Run this as root, then try again: $*"
	fi
}

missing='' debs='' formulae=''
for program; do
	case $program in
	server | redis-server) deb=redis-server formula=redis ;;
	redis-cli | redis-benchmark) deb=redis-tools formula=redis ;;
	nats-server) deb=nats-server formula=nats-server ;;
	chromium)
		if have chromium || have google-chrome || [ -d '/Applications/Google Chrome.app' ]; then continue; fi
		deb=chromium formula=''
		;;
	nutcracker) deb=nutcracker formula=nutcracker ;;
	postgres)
		have_postgres && continue
		deb=postgresql formula=postgresql
		;;
	cc) deb='gcc libc6-dev' formula=gcc ;;
	npm) deb=npm formula=node ;;
	java)
		if have javac && have mvn; then continue; fi
		deb='default-jdk-headless maven' formula='openjdk maven' program='javac mvn'
		;;
	laravel) deb='php-cli php-laravel-framework php-redis' formula='' ;;
	django) deb='python3-django python3-django-redis' formula='' ;;
	venv) deb=python3-venv formula='' ;;
	sidekiq) deb=ruby-sidekiq formula='' ;;
	prometheus-redis-exporter) deb=$program formula='' ;;
	*) fail "$0: no package is known for $program" ;;
	esac
	if [ -z "$formula" ]; then
		# shellcheck disable=SC2086
		have_debs $deb && continue
		have apt-get || fail "$program comes from Debian's packages ($deb), and apt is not here."
	elif have "$program" || { [ "$program" = server ] && { have redis-server || have valkey-server; }; }; then
		continue
	fi
	[ "$program" != server ] || program=redis-server
	missing="$missing $program" debs="$debs $deb" formulae="$formulae $formula"
done
[ -n "$missing" ] || exit 0

echo "Installing$missing" >&2
# The lists hold only the words above, and are split on purpose.
# shellcheck disable=SC2086
if have apt-get; then
	case $debs in *postgresql*) forbid_cluster ;; esac
	# One unreachable source fails the update, and need not fail the install.
	as_root apt-get update -qq >&2 || true
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
		-o DPkg::Lock::Timeout=120 $debs >&2
	for service in nats-server prometheus-redis-exporter; do
		case $debs in *"$service"*) disable_service "$service" ;; esac
	done
elif have brew; then
	brew install $formulae >&2
else
	fail "Neither apt nor Homebrew is here. Install these yourself, then try again:$missing"
fi
