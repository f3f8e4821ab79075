# scripts/pack-image makes the same image with no container engine: keep the two alike.
# A release's image, from scripts/release, differs only in that its binary is profile-guided.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --profile dist --locked \
    && install -D --strip target/dist/ace-proxy /out/ace-proxy \
    && ln -s ace-proxy /out/kube-api-auth

# glibc and the public CA roots, from the same Debian release as above. No shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/ /usr/bin/
COPY LICENSE /usr/share/doc/ace-proxy/LICENSE
USER 65532:65532
WORKDIR /
EXPOSE 8443 9090
ENTRYPOINT ["/usr/bin/ace-proxy"]
CMD ["serve"]
