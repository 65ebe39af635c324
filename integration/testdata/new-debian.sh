#!/usr/bin/env bash
# On a new Debian 12, uses each deb in dist/. With only Go and g++ added, it then runs the
# README's two commands in a clone, and installs from that. It tests the last commit, and needs root.
set -euo pipefail
if [ "${1:-}" != inside ]; then
  root=$(mktemp -d)
  trap 'rm -rf "$root"' EXIT
  chmod 755 "$root"
  debootstrap --variant=minbase bookworm "$root" "${MIRROR:-http://deb.debian.org/debian}" >/dev/null
  cp /etc/apt/apt.conf.d/*prox* "$root/etc/apt/apt.conf.d/" 2>/dev/null || true
  chroot "$root" apt-get install -y -qq --download-only --no-install-recommends g++ >/dev/null
  mkdir -p "$root"/{dist,usr/local/go,root/go/pkg/mod,root/.cache/go-build}
  cp dist/*_amd64.deb "$0" "$root/dist"
  git clone --quiet . "$root/checkout"
  git rev-parse HEAD >"$root/commit"
  # Go's caches are lent, so that it needs no network. It gets none.
  go mod download
  unshare --mount --net --pid --fork --kill-child sh -ec "
    ip link set lo up
    mount --bind $(go env GOROOT) $root/usr/local/go
    mount --bind $(go env GOMODCACHE) $root/root/go/pkg/mod
    mount --bind $(go env GOCACHE) $root/root/.cache/go-build
    mount -t proc proc $root/proc
    env -i HOME=/root PATH=/usr/sbin:/usr/bin:/usr/local/go/bin chroot $root bash /dist/${0##*/} inside"
  exit
fi

set -x
# Takes the program, and the folder of the examples.
use() {
  "$1" statement "$2/jobs.txt" --month 2026-11 --prices "$2/prices.yaml" --nodes "$2/nodes.txt" | grep 20,870.71
  "$1" serve --demo &
  timeout 300 sh -c "until $1 findings --limit 1 2>/dev/null | grep USD; do sleep 1; done"
  kill $!
  wait $!
}
cd /tmp
for deb in /dist/*.deb; do
  dpkg --install "$deb"
  gputally version | grep "commit $(cat /commit)"
  gputally-agent --version | grep "commit $(cat /commit)"
  use gputally /usr/share/gputally/examples
  # As the unit starts it.
  GPUTALLY_CONFIG=/etc/gputally/gputally.yaml setpriv --reuid gputally --regid gputally --clear-groups gputally serve &
  timeout 60 setpriv --reuid gputally --regid gputally --clear-groups sh -c 'until gputally import /usr/share/gputally/examples/jobs.txt; do sleep 1; done'
  kill $!
  wait $!
  dpkg --purge "$(dpkg --field "$deb" Package)"
  test -f /var/lib/gputally/books.db
done

apt-get install -y -qq --no-install-recommends g++ >/dev/null
cd /checkout
go run ./cmd/gputally statement examples/jobs.txt --month 2026-11 --nodes examples/nodes.txt --prices examples/prices.yaml | grep 20,870.71
go test ./...
go install ./cmd/gputally
cd /tmp
use /root/go/bin/gputally /checkout/examples
