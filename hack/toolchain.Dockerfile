# Replaces the rust base image when no registry is reachable. The build context is a Rust toolchain's sysroot.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update && apt-get install -y --no-install-recommends build-essential
COPY bin /usr/local/bin
COPY lib /usr/local/lib
ENV CARGO_HOME=/usr/local/cargo CARGO_NET_OFFLINE=true
