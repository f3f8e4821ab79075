{{/* Takes the names that src/net/tls/suites.rs takes. checks/test_ciphers.py holds the two against each other. */}}
{{- define "ace-proxy.validateCiphers" -}}
{{- $supported := list
  "TLS_AES_128_GCM_SHA256"
  "TLS_AES_256_GCM_SHA384"
  "TLS_CHACHA20_POLY1305_SHA256"
  "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
  "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
  "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"
  "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
  "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"
  "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256" }}
{{- $leftOut := list
  "TLS_RSA_WITH_RC4_128_SHA"
  "TLS_RSA_WITH_3DES_EDE_CBC_SHA"
  "TLS_RSA_WITH_AES_128_CBC_SHA"
  "TLS_RSA_WITH_AES_256_CBC_SHA"
  "TLS_RSA_WITH_AES_128_CBC_SHA256"
  "TLS_RSA_WITH_AES_128_GCM_SHA256"
  "TLS_RSA_WITH_AES_256_GCM_SHA384"
  "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA"
  "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"
  "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA"
  "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"
  "TLS_ECDHE_RSA_WITH_RC4_128_SHA"
  "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA"
  "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"
  "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"
  "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256" }}

{{- $names := regexFindAll "[^,\\s]+" (join "," .Values.tls.cipherSuites) -1 }}
{{- $usable := list }}
{{- range $name := $names }}
  {{- $iana := regexReplaceAll "_CHACHA20_POLY1305$" (upper $name) "${0}_SHA256" }}
  {{- if has $iana $supported }}
    {{- $usable = append $usable $iana }}
  {{- else if not (has $iana $leftOut) }}
    {{- fail (printf "tls.cipherSuites: %q is not a cipher suite that ace-proxy knows: use IANA's or Go's names" $name) }}
  {{- end }}
{{- end }}
{{- if and $names (not $usable) }}
  {{- fail "tls.cipherSuites: ace-proxy has no CBC, RC4 or static-RSA suites, so it lacks all of these" }}
{{- end }}
{{- end }}
