"""The proxy's chart keeps the conventions of both."""

from __future__ import annotations

from lab.client import Json

import conventions
from rendering import CHART


class ProxyConventions(conventions.Conventions):
    chart = CHART
    required: Json = {"webhook": {"enabled": True}}
    monitor_value = "serviceMonitor"
    monitor_kind = "ServiceMonitor"
    monitor_endpoints = "endpoints"
