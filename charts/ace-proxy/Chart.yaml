apiVersion: v2
name: ace-proxy
description: A TLS reverse proxy that serves Rancher's Authorized Cluster Endpoint
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
keywords: [rancher, authentication, proxy]
annotations:
  catalog.cattle.io/display-name: ACE Proxy
  catalog.cattle.io/release-name: ace-proxy
  catalog.cattle.io/namespace: cattle-system
  catalog.cattle.io/kube-version: ">= 1.27.0-0"
  catalog.cattle.io/rancher-version: ">= 2.9.0-0"
  catalog.cattle.io/os: linux
  # The pods select Linux nodes, so a cluster may have Windows nodes too.
  catalog.cattle.io/permits-os: linux,windows
