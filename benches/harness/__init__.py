"""Measures ace-proxy against its targets, and beside HAProxy, nginx and Traefik."""
