# shellcheck shell=bash
# HAProxy before the proxy, for scripts/e2e --haproxy, and the checks that need it.

haproxy_finds_every_backend_ready() {
  eventually 20 "HAProxy's checks of /readyz to pass" haproxy_backends_are "UP L7OK 200"
}

the_audit_log_has_the_callers_address() {
  local caller=127.0.0.77
  same "the status" 200 "$(status_at "$HAPROXY_ADDRESS" "$TOKEN" --interface $caller)"
  eventually 10 "the audit record" audit_log_holds "\"sourceIPs\":\\[\"$caller\"\\]"
}

a_listed_peer_must_send_the_header() {
  local backend
  for backend in $(backends); do
    same "the status" 000 "$(status_at "$backend" "$TOKEN" 2>/dev/null)"
  done
}

# ---- What these checks are made of ----

start_haproxy() {
  local port
  port=$(PYTHONPATH=$ROOT/scripts python3 -Bc 'from lab.ports import free_port; print(free_port())')
  HAPROXY_ADDRESS=127.0.0.1:$port
  haproxy_config "$(backends)" >"$WORK/haproxy.cfg"
  haproxy -W -db -f "$WORK/haproxy.cfg" >"$WORK/haproxy.log" 2>&1 &
  HAPROXY_PID=$!
}

# point_haproxy_at BACKENDS: reloads it if they have changed. Open connections stay with its old worker.
point_haproxy_at() {
  haproxy_config "$1" >"$WORK/haproxy.new"
  if ! cmp -s "$WORK/haproxy.new" "$WORK/haproxy.cfg"; then
    mv "$WORK/haproxy.new" "$WORK/haproxy.cfg"
    kill -USR2 "$HAPROXY_PID"
  fi
}

# That of docs/tasks/load-balancer.md, but with no retries, which would hide a failure.
haproxy_config() {
  local backend
  cat <<EOF
global
  maxconn 256
defaults
  mode tcp
  retries 0
  timeout connect 5s
  timeout client 4h
  timeout server 4h
  timeout check 2s
frontend stats
  mode http
  bind unix@$WORK/haproxy.sock
  stats uri /
listen ace
  bind $HAPROXY_ADDRESS
  balance roundrobin
  option httpchk GET /readyz
  default-server send-proxy-v2 check check-send-proxy check-ssl verify none inter 1s fall 2
EOF
  sort <<<"$1" | while read -r backend; do
    echo "  server ${backend//[^0-9a-zA-Z]/-} $backend"
  done
}

# haproxy_backends_are "STATUS CHECK CODE": fails unless HAProxy says that of every one.
haproxy_backends_are() {
  local states
  states=$(curl --silent --show-error --noproxy '*' --unix-socket "$WORK/haproxy.sock" 'http://localhost/;csv' |
    awk -F , '$1 == "ace" && $2 !~ /END$/ { print $18, $37, $38 }')
  same "the backends" "$(backends | sed "s/.*/$1/")" "$states"
}

audit_log_holds() { audit_log | grep -e "$1"; }
