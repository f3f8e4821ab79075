apiVersion: v2
name: ace-proxy-sync
description: Mirrors one cluster's tokens from Rancher for its Authorized Cluster Endpoint
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
keywords: [rancher, authentication, controller]
annotations:
  catalog.cattle.io/display-name: ACE Proxy Sync
  catalog.cattle.io/release-name: ace-proxy-sync
  catalog.cattle.io/kube-version: ">= 1.27.0-0"
  catalog.cattle.io/rancher-version: ">= 2.9.0-0"
  catalog.cattle.io/os: linux
  # The pods select Linux nodes, so a cluster may have Windows nodes too.
  catalog.cattle.io/permits-os: linux,windows
