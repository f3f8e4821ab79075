"""The cases for the alerts of the chart ace-proxy."""

from __future__ import annotations

from collections.abc import Iterator

from promtool import Case, Firing, Series
from rendered import PROXY_TARGET

POD = {**PROXY_TARGET, "pod": "a"}
DAY = 86400
READY = Series("ready", "1x600")
ON = Series("enabled", "1x60")
OFF = Series("enabled", "0x60")


def cases() -> list[Case]:
    return [
        *_down(),
        *_credential_refused(),
        *_rights_missing(),
        *_locks_forbidden(),
        *_switched_off(),
        *_tokens_vanished(),
        *_issuer_down(),
        *_directory_unavailable(),
        *_directory_old(),
        *_cache_stale(),
        *_reload_failed(),
        *_certificate_expiring(),
        *_server_errors(),
        *_crowded(),
        *_audit_dropped(),
        *_audit_stalled(),
        *_recordings_filling(),
        *_recording_gaps(),
        *_local_tokens(),
    ]


def _down() -> Iterator[Case]:
    alert = "AceProxyDown"
    firing = Firing("critical", "No ace-proxy replica is ready. A pod's /readyz says why.", {})
    unready = Series("ready", "0x9", pod="b")
    yield Case(alert, "no replica is ready", [unready], 2, firing)
    yield Case(alert, "only another release is scraped", [Series("ready", "1x9", {"job": "other"})], 2, firing)
    yield Case(alert, "one of two is ready", [READY, unready], 9)
    yield Case(alert, "a restart", [Series("ready", "1 0 0 1")], 2)


def _credential_refused() -> Iterator[Case]:
    alert = "AceProxyCredentialRefused"
    firing = Firing("critical", "The apiserver refuses ace-proxy's own credential.", POD)
    yield Case(alert, "it stays refused", [Series("upstream_credential_refused", "0 1 1")], 2, firing)
    yield Case(alert, "a reload cures it", [Series("upstream_credential_refused", "0 1 0")], 2)


def _rights_missing() -> Iterator[Case]:
    alert = "AceProxyRightsMissing"
    summary = "ace-proxy lacks a right in RBAC, and would turn callers away. The log names it."
    firing = Firing("critical", summary, POD)
    yield Case(alert, "three are missing", [Series("upstream_rights_missing", "3x9")], 2, firing)
    yield Case(alert, "none is", [Series("upstream_rights_missing", "0x9")], 9)


def _locks_forbidden() -> Iterator[Case]:
    alert = "AceProxyLocksForbidden"
    summary = "ace-proxy may not read its locks, so nobody gets in. If locks.required is false, a new lock stops nobody."
    yield Case(alert, "forbidden", [Series("locks_forbidden", "1x9")], 2, Firing("critical", summary, POD))
    yield Case(alert, "allowed", [Series("locks_forbidden", "0x9")], 9)


def _switched_off() -> Iterator[Case]:
    alert = "AceProxySwitchedOff"
    firing = Firing("warning", "ACE is switched off, so ace-proxy answers every request with 503.", PROXY_TARGET)
    yield Case(alert, "off", [OFF], 5, firing)
    yield Case(alert, "off on one replica", [ON, Series("enabled", "0x9", pod="b")], 5, firing)
    yield Case(alert, "only just off", [OFF], 4)
    yield Case(alert, "on", [ON], 9)


def _tokens_vanished() -> Iterator[Case]:
    def tokens(values: str, pod: str = "a") -> Series:
        return Series("cache_objects", values, {"resource": "clusterauthtokens"}, pod)

    alert = "AceProxyTokensVanished"
    summary = "Every token is gone from this cluster. Look at ACE's switch in Rancher, and run `ace-proxy doctor`."
    firing = Firing("critical", summary, PROXY_TARGET)
    secrets = Series("cache_objects", "7x9", {"resource": "secrets"})
    old_pod = tokens("40 stale")
    new_pod = tokens("_ 0x9", "b")
    yield Case(alert, "all go", [READY, tokens("40 0x9"), secrets], 3, firing)
    yield Case(alert, "five hours later", [READY, tokens("40 0x600")], 300, firing)
    yield Case(alert, "a new pod finds none", [old_pod, new_pod, Series("ready", "_ 1x9", pod="b")], 3, firing)
    yield Case(alert, "a new pod has not loaded them", [old_pod, new_pod, Series("ready", "_ 0x9", pod="b")], 9)
    yield Case(alert, "one is left", [READY, tokens("40 1x9")], 9)
    yield Case(alert, "there never were any", [READY, tokens("0x9"), secrets], 9)
    yield Case(alert, "seven hours later", [READY, tokens("40 0x600")], 420)


def _issuer_down() -> Iterator[Case]:
    alert = "AceProxyIssuerDown"
    issuer = {"issuer": "https://login.example.com"}
    summary = "ace-proxy cannot fetch the keys of https://login.example.com. A JWT that needs a new key gets 503."
    firing = Firing("warning", summary, PROXY_TARGET | issuer)
    other = Series("jwt_issuer_up", "1x9", {"issuer": "https://other.example.com"})
    yield Case(alert, "one of two is down", [Series("jwt_issuer_up", "0x9", issuer), other], 5, firing)
    yield Case(alert, "a fetch fails now and then", [Series("jwt_issuer_up", "0 0 1 0 0 0", issuer), other], 5)


def _directory_unavailable() -> Iterator[Case]:
    alert = "AceProxyDirectoryUnavailable"
    summary = "ace-proxy has no current directory, so people cannot sign in. `ace-proxy doctor` says why."
    firing = Firing("critical", summary, PROXY_TARGET)
    yield Case(alert, "unavailable", [Series("directory_available", "0x9")], 5, firing)
    yield Case(alert, "available", [Series("directory_available", "1x9")], 9)
    yield Case(alert, "sign-in is not configured", [READY, ON], 9)


def _directory_old() -> Iterator[Case]:
    alert = "AceProxyDirectoryOld"
    summary = "sync has not confirmed the directory for 3 days. After 30, nobody can sign in."
    firing = Firing("warning", summary, PROXY_TARGET)
    yield Case(alert, "four days old", [Series("directory_age_seconds", "345600+60x9")], 5, firing)
    yield Case(alert, "a day old", [Series("directory_age_seconds", "86400+60x9")], 9)


def _cache_stale() -> Iterator[Case]:
    alert = "AceProxyCacheStale"
    summary = "ace-proxy cannot confirm its tokens. Past limits.maxCacheAge it refuses them all."
    ageing = Series("cache_age_seconds", "10+60x9")
    yield Case(alert, "it ages", [ageing, ON], 3, Firing("warning", summary, POD))
    yield Case(alert, "ACE is off", [ageing, OFF], 9)
    yield Case(alert, "it is fresh", [Series("cache_age_seconds", "30x9"), ON], 9)


def _reload_failed() -> Iterator[Case]:
    alert = "AceProxyReloadFailed"
    source = {"source": "config"}
    summary = "A change to config did not apply, and a new pod may not start. The log says why."
    firing = Firing("warning", summary, POD | source)
    yield Case(alert, "it stays broken", [Series("last_reload_successful", "0x9", source)], 5, firing)
    yield Case(alert, "it is mended", [Series("last_reload_successful", "0 0 1x9", source)], 9)


def _certificate_expiring() -> Iterator[Case]:
    def expiry(days: int) -> Series:
        return Series("certificate_expiry_timestamp_seconds", f"{days * DAY}x20", serving)

    alert = "AceProxyCertificateExpiring"
    serving = {"certificate": "serving"}
    firing = Firing("warning", "ace-proxy's serving certificate expires within a week.", POD | serving)
    yield Case(alert, "in six days", [expiry(6)], 15, firing)
    yield Case(alert, "in eight days", [expiry(8)], 20)


def _server_errors() -> Iterator[Case]:
    def requests(code: str, each_minute: int) -> Series:
        return Series("requests_total", f"0+{each_minute}x20", {"code": code})

    alert = "AceProxyServerErrors"
    firing = Firing("warning", "Over 5% of requests through ace-proxy end in a server error.", {})
    yield Case(alert, "a tenth fail", [requests("200", 90), requests("502", 10), ON], 12, firing)
    yield Case(alert, "a hundredth fail", [requests("200", 99), requests("502", 1), ON], 20)
    yield Case(alert, "callers are at fault", [requests("200", 50), requests("401", 50), ON], 20)
    yield Case(alert, "ACE is off", [requests("503", 100), OFF], 20)


def _crowded() -> Iterator[Case]:
    def shortages(values: str) -> Series:
        return Series("shortages_total", values, {"limit": "maxConnections", "remedy": "refused"})

    alert = "AceProxyCrowded"
    summary = "ace-proxy keeps reaching limits.maxConnections. The log names who holds the most."
    yield Case(alert, "it goes on", [shortages("0+1x20")], 17, Firing("warning", summary, {"limit": "maxConnections"}))
    yield Case(alert, "one burst", [shortages("0 500x20")], 17)


def _audit_dropped() -> Iterator[Case]:
    alert = "AceProxyAuditDropped"
    summary = "ace-proxy dropped audit records, because their disk was full or their reader had stopped."
    dropped = Series("audit_dropped_total", "0 0 1x20")
    yield Case(alert, "one is dropped", [dropped], 2, Firing("warning", summary, POD))
    yield Case(alert, "that was long ago", [dropped], 15)


def _audit_stalled() -> Iterator[Case]:
    alert = "AceProxyAuditStalled"
    summary = "The audit log takes nothing, and ace-proxy serves requests without waiting for it."
    yield Case(alert, "it takes nothing", [Series("audit_stalled", "0 1x9")], 1, Firing("critical", summary, POD))
    yield Case(alert, "it has recovered", [Series("audit_stalled", "1 0x9")], 2)


def _recordings_filling() -> Iterator[Case]:
    alert = "AceProxyRecordingsFilling"
    summary = "Recordings under recording.minAge fill over half of their room. At three quarters, sessions may be refused."
    limit = Series("recordings_limit_bytes", "100x9")
    yield Case(alert, "over half", [Series("recordings_kept_bytes", "60x9"), limit], 5, Firing("warning", summary, POD))
    yield Case(alert, "under half", [Series("recordings_kept_bytes", "40x9"), limit], 9)


def _recording_gaps() -> Iterator[Case]:
    alert = "AceProxyRecordingGaps"
    cause = {"cause": "disk"}
    summary = "ace-proxy could not record a session in full (disk). The log names it."
    gaps = Series("recording_gaps_total", "0 0 1x20", cause)
    yield Case(alert, "one gap", [gaps], 2, Firing("warning", summary, POD | cause))
    yield Case(alert, "that was long ago", [gaps], 15)


def _local_tokens() -> Iterator[Case]:
    alert = "AceProxyLocalTokenUsed"
    summary = "A token from `ace-proxy token create` is in use. The log names the token and its user."
    used = Series("local_token_uses_total", "0 0 1x20")
    yield Case(alert, "one is used", [used], 2, Firing("warning", summary, {}))
    yield Case(alert, "that was long ago", [used], 15)

    alert = "AceProxyLocalTokenExpiring"
    token = {"token": "ace-1"}
    summary = "The break-glass token ace-1 expires within 7 days, or has expired. Make a new one, and revoke this one."
    soon, later = (Series("local_token_expiry_timestamp_seconds", f"{days * DAY}x9", token) for days in (6, 8))
    yield Case(alert, "in 6 days", [soon], 5, Firing("warning", summary, token))
    yield Case(alert, "in 8 days", [later], 9)
