# shellcheck shell=bash
# The volumes of scripts/e2e, for the audit file and the recordings.

make_claims() {
  local name volume
  # The kubelet does not give a hostPath to the pod's group.
  [ -n "$STORAGE_CLASS" ] || in_node_folder 'rm -rf ./*; mkdir audit recordings; chown 65532 audit recordings'
  for name in audit recordings; do
    volume=""
    if [ -z "$STORAGE_CLASS" ]; then
      volume=$NAMESPACE-$name
      "$KUBECTL" create -f - >/dev/null <<EOF
apiVersion: v1
kind: PersistentVolume
metadata: {name: $volume}
spec: {accessModes: [ReadWriteMany], capacity: {storage: 1Gi}, hostPath: {path: /var/lib/$NAMESPACE/$name}}
EOF
    fi
    admin create -f - >/dev/null <<EOF
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: $name}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
  storageClassName: "$STORAGE_CLASS"
  volumeName: "$volume"
EOF
  done
}

empty_node_folder() {
  if [ -z "$STORAGE_CLASS" ]; then
    admin label namespace "$NAMESPACE" pod-security.kubernetes.io/{enforce,warn}-
    in_node_folder 'rm -rf ./*'
  fi
}

# in_node_folder SCRIPT: runs it as root, in this test's folder on the node.
in_node_folder() {
  admin create -f - >/dev/null <<EOF
apiVersion: v1
kind: Pod
metadata: {name: folder}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 0}
  containers:
    - name: folder
      image: "$POD_IMAGE"
      command: [sh, -ec, 'cd /folder; $1']
      volumeMounts: [{name: folder, mountPath: /folder}]
  volumes: [{name: folder, hostPath: {path: /var/lib/$NAMESPACE, type: DirectoryOrCreate}}]
EOF
  admin wait pod/folder --for 'jsonpath={.status.phase}=Succeeded' --timeout 120s >/dev/null
  admin delete pod/folder >/dev/null
}
