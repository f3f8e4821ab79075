# shellcheck shell=bash
# The checks of scripts/e2e for locks, sessions and recordings. All but the last take a protocol.

a_lock_cuts_an_exec_and_an_attach_and_says_why() {
  local lock exec_pid attach_pid
  use_protocol "$1"
  open_exec "$TOKEN"
  exec_pid=$!
  "${USER_KUBECTL[@]}" attach box -c clock >"$WORK/bystander" 2>&1 &
  attach_pid=$!
  eventually 30 "the attach to open" grep tick "$WORK/bystander"
  lock=$(ace lock create --user e2e-user --reason "ticket 4711" 2>/dev/null)
  expect_cut $exec_pid "$WORK/log" "ticket 4711"
  expect_cut $attach_pid "$WORK/bystander" "ticket 4711"
  expect_protocol "$1"
  eventually 5 "every replica to answer 403" every_address_answers 403 "$TOKEN"
  expect "$lock" "$(ace lock list)"
  ace lock delete "$lock" >/dev/null
  eventually 5 "every replica to answer 200" every_address_answers 200 "$TOKEN"
}

sessions_are_listed_and_can_be_ended() {
  local exec_pid forward_pid
  use_protocol "$1"
  open_exec "$TOKEN"
  exec_pid=$!
  "${USER_KUBECTL[@]}" port-forward --address 127.0.0.1 pod/box :8080 >"$WORK/bystander" 2>&1 &
  forward_pid=$!
  eventually 30 "both to be listed" sessions_are "exec portforward"
  expect "e2e-user .* $NAMESPACE/box " "$(ace session list)"
  ace session end "$(session_id exec)" --reason "wrong cluster" >/dev/null
  expect_cut $exec_pid "$WORK/log" "wrong cluster"
  expect_protocol "$1"
  ace session end "$(session_id portforward)" >/dev/null
  eventually 10 "the port-forward to end" has_ended $forward_pid
  sessions_are ""
}

a_terminal_session_is_recorded_and_tied_to_its_audit_record() {
  local cast id status=0
  use_protocol "$1"
  # shellcheck disable=SC2016 # for the pod's shell
  in_a_terminal "${USER_KUBECTL[@]}" exec -it box -c clock -- sh -c 'sleep 1; echo "$0-$((6 * 7))"; exit 7' "$1" \
    >"$WORK/out" || status=$?
  same "the status" 7 $status
  eventually 10 "the recording to end" recording_holds "$1-42" 'exit code 7'
  cast=$(recording_of "$1-42")
  expect '"version":2.*"r","132x43"' "$cast"
  id=$(sed -n '1s/.*"id":"\([^"]*\)".*/\1/p' <<<"$cast")
  expect "ResponseComplete.*\"username\":\"e2e-user\".*\"subresource\":\"exec\".*$id\\.cast" \
    "$(audit_log | grep "$id" | tail -n 1)"
}

an_exec_with_no_terminal_is_recorded_around_its_binary_output() {
  local cast
  use_protocol "$1"
  echo "echo start-$1; head -c 3000000 /dev/urandom; echo end-$1" |
    user -v 6 exec -i box -c clock -- sh >"$WORK/out" 2>"$WORK/log"
  expect_protocol "$1"
  eventually 10 "the recording to end" recording_holds "end-$1" "$(openssl dgst -sha256 -r "$WORK/out" | cut -c 1-64)"
  cast=$(recording_of "end-$1")
  expect "start-$1" "$cast"
  [ ${#cast} -lt 100000 ] || die "the recording has ${#cast} characters"
}

recordings_and_audit_records_outlive_an_upgrade() {
  local pods sessions done_by_user
  pods=$(proxy_pods)
  sessions=$(ace_in_pod recording list --user e2e-user --since 7d)
  upgrade --set-string podAnnotations.e2e=upgraded
  admin rollout status deployment/ace-proxy --timeout 300s >/dev/null
  eventually 90 "the old pods to go" only_three_pods
  ! grep -Fx "$pods" <<<"$(proxy_pods)" || die "an old pod is still there"
  same "the sessions" "$sessions" "$(ace_in_pod recording list --user e2e-user --since 7d)"
  recording_holds websocket-42 'exit code 7'
  done_by_user=$(ace_in_pod audit --user e2e-user --since 7d "$AUDIT_FOLDER" 2>/dev/null)
  expect "101  get  [^ ]*/exec.*recording" "$done_by_user"
  expect "101  create  [^ ]*/exec.*recording" "$done_by_user"
}

# ---- What these checks are made of ----

# open_exec TOKEN: leaves an exec running as the last job.
open_exec() {
  "${USER_KUBECTL[@]}" -v 6 --token "$1" exec box -c clock -- sh -c 'echo open; sleep 600' >"$WORK/out" 2>"$WORK/log" &
  eventually 30 "the exec to open" grep '^open' "$WORK/out"
}

# expect_cut PID FILE CAUSE: the job ends with status 1, and has written the cause to FILE.
expect_cut() {
  local status=0
  eventually 5 "the session to end" has_ended "$1"
  wait "$1" || status=$?
  same "kubectl's status" 1 $status
  expect "ace-proxy: .*$3" "$(cat "$2")"
}

session_id() { ace session list | awk -v kind="$1" '$5 == kind { print $1 }'; }
sessions_are() { same "the sessions" "$1" "$(ace session list | awk 'NR > 1 { print $5 }' | sort | xargs)"; }
recording_holds() { expect "$2" "$(recording_of "$1")"; }

# recording_of TEXT: prints the newest recording that holds TEXT.
recording_of() {
  local id cast
  for id in $(ace_in_pod recording list --pod "$NAMESPACE/box" | awk 'NR > 1 { print $1 }' | tac); do
    cast=$(ace_in_pod recording cat "$id")
    if [[ $cast == *"$1"* ]]; then
      echo "$cast"
      return
    fi
  done
}

# in_a_terminal COMMAND...: runs it in a terminal of 132 by 43.
in_a_terminal() {
  python3 -c 'import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))' \
    sh -c 'stty cols 132 rows 43; exec "$@"' sh "$@" </dev/null
}
