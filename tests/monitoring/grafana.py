"""Reads a dashboard's queries, and fills in their variables as Grafana does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from string import Template

from lab.client import Json
from lab.errors import Failure, NotYet
from prometheus import Prometheus

LABEL_VALUES = re.compile(r"label_values\((?P<selector>.+), (?P<label>\w+)\)")


def panels(parent: Json) -> Iterator[Json]:
    """Every panel of a dashboard or a row, those in collapsed rows included."""
    for panel in parent["panels"]:
        if panel["type"] == "row":
            yield from panels(panel)
        else:
            yield panel


def queries(parent: Json, variables: Mapping[str, str]) -> list[str]:
    return [Template(target["expr"]).substitute(variables) for panel in panels(parent) for target in panel["targets"]]


def select_all(dashboard: Json, prometheus: Prometheus) -> dict[str, str]:
    """What each variable stands for while "All" is chosen. Each must have something to choose from."""
    variables = {"__rate_interval": "1m"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] != "query":
            continue
        query = LABEL_VALUES.fullmatch(Template(variable["query"]).substitute(variables))
        if not query:
            raise Failure(f"the variable {variable['name']} is not of the form label_values(SELECTOR, LABEL)")
        choices = prometheus.label_values(query["selector"], query["label"])
        if not choices:
            raise NotYet(f"the variable {variable['name']} has no values")
        variables[variable["name"]] = variable.get("allValue", f"({'|'.join(choices)})")
    return variables
