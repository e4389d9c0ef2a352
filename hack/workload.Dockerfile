# The workload image of the tests, the demo and the benchmarks. It has git, git-lfs, curl and busybox, but not Vitrine.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends busybox ca-certificates curl git git-lfs \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && for applet in $(busybox --list); do command -v "$applet" >/dev/null || ln -s /bin/busybox "/usr/bin/$applet"; done
USER 1000
