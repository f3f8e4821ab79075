# shellcheck shell=bash
# How scripts/e2e installs, upgrades and removes the chart: as a Helm release, or as manifests for kubectl.

# install_chart [HELM_ARGS...]
install_chart() {
  if [ "$INSTALL" = helm ]; then
    helm install ace-proxy "$ROOT/charts/ace-proxy" "$@"
  else
    VALUES=("$@")
    apply_manifests
  fi
}

# upgrade [HELM_ARGS...]: keeps the earlier values.
upgrade() {
  if [ "$INSTALL" = helm ]; then
    helm upgrade ace-proxy "$ROOT/charts/ace-proxy" --reset-then-reuse-values "$@"
  else
    VALUES+=("$@")
    apply_manifests
  fi >/dev/null
}

uninstall() {
  if [ "$INSTALL" = helm ]; then
    helm uninstall ace-proxy --ignore-not-found
  else
    "$KUBECTL" delete --filename "$WORK/manifests.yaml" --ignore-not-found
  fi >/dev/null
}

# A GitOps tool renders and applies the same values again and again, so this does both twice.
apply_manifests() {
  local _
  for _ in 1 2; do
    helm template ace-proxy "$ROOT/charts/ace-proxy" "${VALUES[@]}" >"$WORK/manifests.yaml" || return
    "$KUBECTL" apply --filename "$WORK/manifests.yaml" || return
    wait_for_the_certificate || return
  done
}

# Deletes the Job once it has finished, as Helm and Argo CD do with a hook, so that the next apply runs it again.
wait_for_the_certificate() {
  local result
  eventually 180 "the certificate's Job to finish" certificate_job_result
  result=$(certificate_job_result)
  [ "$result" = Complete ] || admin logs --selector app.kubernetes.io/component=certificate >&2
  admin delete jobs --all --cascade=foreground || return
  [ "$result" = Complete ]
}

certificate_job_result() {
  admin get jobs -o jsonpath='{.items[*].status.conditions[*].type}' | grep -ow 'Complete\|Failed'
}
