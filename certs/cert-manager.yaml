# A private CA for ace-proxy, and a client certificate from it. See README.md beside this file.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ace-proxy-bootstrap
  namespace: cattle-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ace-proxy-root
  namespace: cattle-system
spec:
  isCA: true
  commonName: ace-proxy root CA
  secretName: ace-proxy-root
  duration: 87600h # ten years: every user's kubeconfig holds this certificate
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Never # a renewal keeps those kubeconfigs working
  issuerRef:
    name: ace-proxy-bootstrap
---
# The chart asks this issuer for the serving certificate.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: ace-proxy
  namespace: cattle-system
spec:
  ca:
    secretName: ace-proxy-root
---
# Only for mutual TLS. With authentication.clientCertificates, it is the user deployer in the group robots.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: ace-proxy-client
  namespace: cattle-system
spec:
  commonName: deployer
  subject:
    organizations: [robots]
  usages: [digital signature, client auth]
  secretName: ace-proxy-client
  privateKey:
    algorithm: ECDSA
    size: 256
  issuerRef:
    name: ace-proxy
