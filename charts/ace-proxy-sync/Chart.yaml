apiVersion: v2
name: ace-proxy-sync
description: Mirrors one cluster's tokens from Rancher for its Authorized Cluster Endpoint
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [rancher, authentication, controller]
