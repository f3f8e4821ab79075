# Apply this in Rancher's own cluster: see docs/tasks/gitops.md.
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata:
  name: ace-proxy
  namespace: fleet-default
spec:
  repo: https://git.example.com/platform/clusters.git
  branch: main
  paths: [fleet/ace-proxy]
  targets:
    # Every cluster of this workspace.
    - clusterSelector: {}
---
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata:
  name: ace-proxy-sync
  namespace: fleet-local
spec:
  repo: https://git.example.com/platform/clusters.git
  branch: main
  paths: [fleet/ace-proxy-sync]
