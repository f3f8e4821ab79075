# shellcheck shell=bash disable=SC2034 # NOTE is read by `check`
# The checks of scripts/e2e, in the order that it runs them.

installs_with_ace_off() {
  local service=NodePort
  if [ "$REACH" = pod-ip ]; then
    service=ClusterIP
  fi
  install_chart --values "$WORK/values.yaml" --set enabled=false \
    --set-string "image.repository=${IMAGE%:*},image.tag=${IMAGE##*:}" \
    --set "service.type=$service,service.nodePort=$NODE_PORT" >"$WORK/install" 2>&1 || die "$(cat "$WORK/install")"
  ! grep PodSecurity "$WORK/install" || die "the chart is not restricted"
  admin rollout status deployment/ace-proxy --timeout 180s >/dev/null
  admin wait pod/box --for condition=Ready --timeout 180s >/dev/null
  certificate ca >"$WORK/ca.crt"
  if [ -n "$HAPROXY_FROM" ]; then
    eventually 30 "an address of the proxy" backends
    start_haproxy
  fi
  eventually 60 "the proxy to answer 503" every_address_answers 503 token-nobody:example
  log_in token-nobody:example
  expect "Warning.* off" "$(user auth whoami 2>&1)"
  same "the CRDs" "$CRDS_BEFORE" "$(admin get crd "${CRDS[@]}" --ignore-not-found -o name)"
}

switches_on_with_no_restart() {
  local before
  before=$(proxy_pods)
  upgrade --set enabled=true
  # Nearly all of this wait is kubelet's, which refreshes a pod's volumes about once a minute.
  eventually 180 "ACE to come on" every_pod_is_enabled
  eventually 30 "the proxy to answer 401" every_address_answers 401 token-nobody:example
  same "the pods and their restarts" "$before" "$(proxy_pods)"
}

# Runs each command of the notes as it stands.
the_notes_lead_to_a_user_who_lists_pods() (
  local command
  local step=0
  mkdir "$WORK/notes"
  cd "$WORK/notes" || exit
  ln -s "$BINARY" ace-proxy
  ln -s "$KUBECTL" kubectl
  PATH=$PWD:$PATH
  trap 'stop "${!:-}"' EXIT
  helm get notes ace-proxy | sed -n 's/^    //p' >commands
  while read -r command; do
    step=$((step + 1))
    eval "$command" >"$step.out" </dev/null
    if [[ $command == *'&' ]]; then
      eventually 30 "the forwarded port" grep Forwarding "$step.out"
    fi
  done <commands
  expect "box .*Running" "$(cat "$step.out")"
)

the_caller_keeps_their_own_identity_and_rights() {
  admin create role testers --verb get,list,watch,create \
    --resource pods,pods/log,pods/exec,pods/attach,pods/portforward >/dev/null
  admin create rolebinding testers --role testers --group e2e-testers >/dev/null
  TOKEN=$(ace token create --user e2e-user --group e2e-testers --ttl 1h)
  log_in "$TOKEN"
  expect "e2e-user.*e2e-testers.*requesttokenid.*${TOKEN%%:*}" "$(user auth whoami)"
  expect box "$(user get pods)"
  expect 'User "e2e-user" cannot list' "$(user get secrets 2>&1)"
}

as_works_only_where_rbac_allows_it() {
  admin apply -f - >/dev/null <<EOF
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $NAMESPACE}
rules:
  - apiGroups: ["", authentication.k8s.io]
    resources: [users, groups, uids]
    resourceNames: [e2e-other, e2e-auditors, e2e-uid]
    verbs: [impersonate]
EOF
  admin create clusterrolebinding "$NAMESPACE" --clusterrole "$NAMESPACE" --user e2e-user >/dev/null
  eventually 20 "the right to use --as" user auth whoami --as e2e-other
  expect "e2e-other.*e2e-uid.*e2e-auditors.*impersonator.*e2e-user" \
    "$(user auth whoami --as e2e-other --as-uid e2e-uid --as-group e2e-auditors)"
  expect 'User "e2e-other" cannot list' "$(user get pods --as e2e-other 2>&1)"
  expect "Forbidden" "$(user get pods --as e2e-third 2>&1)"
}

logs_follow() {
  "${USER_KUBECTL[@]}" logs box -c clock --follow --tail 0 >"$WORK/out" &
  eventually 30 "three new lines" awk 'END { exit NR < 3 }' "$WORK/out"
  stop $!
}

exec_carries_input_output_and_status() {
  local status=0
  use_protocol "$1"
  echo quiet | user -v 6 exec -i box -c clock -- sh -c 'tr a-z A-Z; exit 7' >"$WORK/out" 2>"$WORK/log" || status=$?
  expect_protocol "$1"
  same "the output and status" "QUIET 7" "$(cat "$WORK/out") $status"
}

attach_carries_input_and_output() {
  use_protocol "$1"
  { while echo "$1"; do sleep 0.5; done; } 2>/dev/null |
    "${USER_KUBECTL[@]}" -v 6 attach -i box -c echo >"$WORK/out" 2>"$WORK/log" &
  eventually 30 "an answer" grep "heard $1" "$WORK/out"
  stop $!
  expect_protocol "$1"
}

cp_copies_both_ways() {
  use_protocol "$1"
  head -c 8000000 /dev/urandom >"$WORK/sent"
  { user -v 6 cp -c clock "$WORK/sent" "box:/tmp/$1" && user -v 6 cp -c clock "box:/tmp/$1" "$WORK/$1"; } \
    >"$WORK/log" 2>&1 || die "$(cat "$WORK/log")"
  expect_protocol "$1"
  cmp "$WORK/sent" "$WORK/$1"
}

port_forward_reaches_the_pod() {
  local address
  use_protocol "$1"
  "${USER_KUBECTL[@]}" -v 6 port-forward --address 127.0.0.1 pod/box :8080 >"$WORK/out" 2>"$WORK/log" &
  eventually 30 "a local port" grep Forwarding "$WORK/out"
  address=$(awk '/^Forwarding/ { print $3 }' "$WORK/out")
  same "the page" hello "$(curl --silent --show-error --noproxy '*' --max-time 10 "http://$address/")"
  stop $!
  expect_protocol "$1"
}

revocation_ends_an_open_exec() {
  local doomed bystander_pid
  use_protocol "$1"
  "${USER_KUBECTL[@]}" exec box -c clock -- sh -c 'echo open; sleep 600' >"$WORK/bystander" 2>&1 &
  bystander_pid=$!
  doomed=$(ace token create --user e2e-user --ttl 1h)
  open_exec "$doomed"
  eventually 30 "the other exec to open" grep '^open' "$WORK/bystander"
  ace token revoke "${doomed%%:*}" >/dev/null 2>&1
  expect_cut $! "$WORK/log" "the token was revoked"
  eventually 5 "the proxy to answer 401" every_address_answers 401 "$doomed"
  ! has_ended $bystander_pid || die "another token's exec ended too"
  stop $bystander_pid
}

a_rolling_restart_fails_no_request() {
  local before after
  before=$(proxy_pods)
  start_requests
  admin rollout restart deployment/ace-proxy >/dev/null
  admin rollout status deployment/ace-proxy --timeout 300s >/dev/null
  eventually 90 "the old pods to go" only_three_pods
  expect_no_failed_request
  after=$(proxy_pods)
  ! grep -Fx "$before" <<<"$after" || die "an old pod is still there"
}

a_new_name_keeps_the_ca() {
  local before
  before=$(certificate tls)
  upgrade
  same "the certificate" "$before" "$(certificate tls)"
  upgrade --set fqdn=ace.example.com
  same "the CA" "$(cat "$WORK/ca.crt")" "$(certificate ca)"
  [ "$before" != "$(certificate tls)" ] || die "the certificate was not issued again"
}

uninstalling_keeps_crds_tokens_and_the_ca() {
  uninstall
  admin get "clusterauthtoken/${TOKEN%%:*}" "secret/${TOKEN%%:*}" clusteruserattribute/e2e-user \
    secret/ace-proxy-{ca,tls} >/dev/null
}

# ---- What the checks are made of ----

expect() { [[ $2 =~ $1 ]] || die "expected '$1' in: $2"; }
same() { [ "$2" = "$3" ] || die "$1: expected '$2', got '$3'"; }
has_ended() { ! kill -0 "$1" 2>/dev/null; }
stop() { { kill "$1" && wait "$1"; } 2>/dev/null || true; }
certificate() { admin get secret ace-proxy-tls -o "jsonpath={.data.$1\\.crt}" | base64 -d; }
only_three_pods() { [ "$(proxy_pods | grep -c .)" -eq 3 ]; }

proxy_pods() {
  admin get pods --selector app.kubernetes.io/component=proxy \
    -o jsonpath='{range .items[*]}{.metadata.name} {.status.containerStatuses[0].restartCount}{"\n"}{end}'
}

every_pod_is_enabled() {
  local pods pod
  pods=$(proxy_pods) || return
  while read -r pod _; do
    expect $'\nace_proxy_enabled 1' "$(admin get --raw "/api/v1/namespaces/$NAMESPACE/pods/$pod:9090/proxy/metrics")"
  done <<<"$pods"
}

# every_address_answers STATUS TOKEN [CURL_ARGS...]
every_address_answers() {
  local addresses address
  addresses=$(addresses) || return
  for address in $addresses; do
    same "the status" "$1" "$(status_at "$address" "${@:2}")"
  done
}

audit_log() { ace_in_pod audit --all --output json "$AUDIT_FOLDER" 2>/dev/null; }
requests_made() { grep -c . "$WORK/statuses"; }

start_requests() {
  rm -f "$WORK/done"
  addresses >"$WORK/addresses"
  : >"$WORK/statuses"
  follow_addresses &
  REQUEST_JOBS=($!)
  steady_requests >>"$WORK/statuses" 2>&1 &
  REQUEST_JOBS+=($!)
}

expect_no_failed_request() {
  touch "$WORK/done"
  wait "${REQUEST_JOBS[@]}"
  same "the statuses seen" 200 "$(sort -u "$WORK/statuses")"
  NOTE=", $(requests_made) requests"
}

# Plays kube-proxy's part where there is none, with about its lag.
follow_addresses() {
  local backends
  until [ -e "$WORK/done" ]; do
    if ! backends=$(backends); then
      echo "no ready endpoint" >>"$WORK/statuses"
    elif [ -n "$HAPROXY_FROM" ]; then
      point_haproxy_at "$backends"
    else
      echo "$backends" >"$WORK/addresses.new"
      mv "$WORK/addresses.new" "$WORK/addresses"
    fi
    sleep 0.5
  done
}

steady_requests() {
  local addresses address
  until [ -e "$WORK/done" ]; do
    addresses=$(cat "$WORK/addresses")
    for address in $addresses; do
      status_at "$address" "$TOKEN" || true
    done
    sleep 0.05
  done
}

# use_protocol PROTOCOL: has kubectl stream over websocket or spdy, and empties the files that the checks read.
use_protocol() {
  local websockets=false
  [ "$1" = spdy ] || websockets=true
  export KUBECTL_REMOTE_COMMAND_WEBSOCKETS=$websockets
  export KUBECTL_PORT_FORWARD_WEBSOCKETS=$websockets
  : >"$WORK/out"
  : >"$WORK/bystander"
}

# expect_protocol PROTOCOL: fails unless kubectl did stream over it.
# kubectl falls back from WebSocket to SPDY without a word. Only SPDY is a POST, which shows in its -v 6 log.
expect_protocol() {
  local seen=websocket
  if grep -q 'POST.*101 Switching' "$WORK/log"; then
    seen=spdy
  fi
  same "the protocol" "$1" $seen
}
