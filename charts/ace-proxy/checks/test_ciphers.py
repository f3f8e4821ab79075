"""The chart takes exactly the cipher suites that the binary takes."""

from __future__ import annotations

import os
import re
import tempfile
import unittest
from pathlib import Path

from lab.client import Json
from lab.errors import Failure
from lab.process import output_of
from lab.programs import ROOT
from lab.workspace import issue_certificates

from rendering import CHART, manifests

GOOD = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
LEFT_OUT = "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"


def names_in(text: str) -> set[str]:
    return set(re.findall(r"\bTLS_[A-Z0-9_]+", text))


def chart_takes(suites: Json) -> bool:
    try:
        manifests({"tls": {"cipherSuites": suites}})
    except Failure as failure:
        if "tls.cipherSuites" not in str(failure):
            raise
        return False
    return True


class Ciphers(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        issue_certificates(Path(folder.name))
        self.config = Path(folder.name, "config.yaml")
        self.config.write_text("tls: {certFile: tls.crt, keyFile: tls.key}\n")

    def binary_takes(self, suites: str) -> bool:
        try:
            output_of([os.environ["ACE_PROXY"], "check-config", self.config, f"--tls-cipher-suites={suites}"])
        except Failure as failure:
            if "suite" not in str(failure):
                raise
            return False
        return True

    def test_both_know_the_same_names(self) -> None:
        charts = names_in((CHART / "templates/_validate-ciphers.tpl").read_text())
        # The source spells out only the suites that it lacks. OpenSSL knows all that rustls has.
        others = (ROOT / "src/net/tls/suites.rs").read_text() + output_of(["openssl", "ciphers", "-stdname", "ALL"])
        known = {name for name in charts | names_in(others) if self.binary_takes(f"{GOOD},{name}")}
        self.assertLessEqual(charts, known)
        self.assertTrue(chart_takes(sorted(known)))
        for name in sorted(charts):
            self.assertEqual(chart_takes([name]), self.binary_takes(name), name)

    def test_both_read_a_list_alike(self) -> None:
        for text, is_taken in [
            (GOOD.lower(), True),
            ("TLS_CHACHA20_POLY1305", True),
            ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", True),
            (f" {GOOD}, {LEFT_OUT}\n{GOOD},", True),
            (",", True),
            (f"{GOOD},{GOOD[:-1]}", False),
            ("ECDHE-RSA-AES128-GCM-SHA256", False),
            (LEFT_OUT, False),
        ]:
            self.assertEqual([self.binary_takes(text), chart_takes(text), chart_takes([text])], [is_taken] * 3, text)
