# shellcheck shell=bash
# The check of scripts/e2e for docs/tasks/rotate-ca.md.

# The caller trusts $WORK/ca.crt, and takes the new bundle only where that page says to.
a_rotation_of_the_ca_fails_no_request() {
  local pods follower
  pods=$(proxy_pods)
  cp "$WORK/ca.crt" "$WORK/old-ca.crt"
  log_in "$TOKEN"
  "${USER_KUBECTL[@]}" logs box -c clock --follow --tail 0 >/dev/null &
  follower=$!
  start_requests

  expect "next step is .*publish" "$(rotate sign 2>&1)"
  rotate publish
  rotate publish
  trust_the_published_cas 2
  every_pod_is_signed_by "$WORK/old-ca.crt"

  rotate sign
  certificate ca | openssl x509 >"$WORK/new-ca.crt"
  eventually 180 "every pod to serve the new certificate" every_pod_is_signed_by "$WORK/new-ca.crt"
  eventually 30 "more requests" has_made_requests $(($(requests_made) + 50))

  rotate drop
  trust_the_published_cas 1
  expect_no_failed_request

  ! has_ended $follower || die "an open stream ended"
  stop $follower
  same "the pods and their restarts" "$pods" "$(proxy_pods)"
  expect "unknown authority" "$(user get pods 2>&1)"
  log_in "$TOKEN"
  expect box "$(user get pods)"
}

# ---- What this check is made of ----

rotate() {
  upgrade --set "tls.caRotation.generation=2,tls.caRotation.step=$1" || return
  # This makes kubelet refresh the pods' volumes now.
  admin annotate pods --selector app.kubernetes.io/component=proxy --overwrite "refreshed=$1" >/dev/null
}

# trust_the_published_cas COUNT
trust_the_published_cas() {
  certificate ca >"$WORK/bundle.crt"
  same "the number of CAs" "$1" "$(grep -c BEGIN "$WORK/bundle.crt")"
  mv "$WORK/bundle.crt" "$WORK/ca.crt"
  eventually 30 "more requests" has_made_requests $(($(requests_made) + 50))
}

# Many times over, since a load balancer may choose the pod, and the steady requests take turns too.
every_pod_is_signed_by() {
  local _
  for _ in {1..12}; do
    every_address_answers 200 "$TOKEN" --cacert "$1" || return
  done
}

has_made_requests() { [ "$(requests_made)" -ge "$1" ]; }
