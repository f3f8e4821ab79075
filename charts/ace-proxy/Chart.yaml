apiVersion: v2
name: ace-proxy
description: A TLS reverse proxy that serves Rancher's Authorized Cluster Endpoint
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [rancher, authentication, proxy]
