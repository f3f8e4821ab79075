# shellcheck shell=bash
# Shared by the scripts beside it. Everything here runs on bash 3.2, which macOS ships.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

exit_with_usage() {
  usage
  exit 0
}

wrong_usage() {
  echo "${0##*/}: $*" >&2
  usage >&2
  exit 2
}

need() {
  local program
  for program; do
    command -v "$program" >/dev/null || die "$program is needed, and is not on PATH"
  done
}

# eventually SECONDS WHAT COMMAND...: repeats COMMAND until it succeeds.
eventually() {
  local limit=$1
  local what=$2
  local start=$SECONDS
  local output
  shift 2
  until output=$("$@" 2>&1); do
    [ $((SECONDS - start)) -lt "$limit" ] || die "waited $limit s for $what. The last try said: $output"
    sleep 0.2
  done
}

# proxy_binary [CARGO_BUILD_ARGS...]: prints the path in ACE_PROXY, or else that of a fresh build.
proxy_binary() {
  local binary=${ACE_PROXY:-}
  if [ -z "$binary" ]; then
    need cargo
    binary=$(cd "$ROOT" && cargo build --locked --message-format=json-render-diagnostics "$@" |
      sed -n 's|.*"executable":"\([^"]*/ace-proxy\)".*|\1|p') || die "the build failed"
  fi
  if [ ! -f "$binary" ] || [ ! -x "$binary" ]; then
    die "'$binary' is not a program"
  fi
  echo "$(cd "$(dirname "$binary")" && pwd)/${binary##*/}"
}

# The image that the chart installs when it is given no values.
default_image() {
  sed -n 's/^appVersion: "\(.*\)"$/ace-proxy:\1/p' "$ROOT/charts/ace-proxy/Chart.yaml"
}
