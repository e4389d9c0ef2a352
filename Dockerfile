# Vitrine's only image. It runs the operator, the node cache, and the init container and the sidecar of every Run.
ARG BUILD_IMAGE=rust:1.100-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && cp target/*/release/vitrine /vitrine

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git libnss-wrapper openssh-client \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
# ssh fails for a UID that has no passwd entry, so the operator preloads this library into ssh to supply an entry.
ENV VITRINE_NSS_WRAPPER=libnss_wrapper.so
# With the default settings, glibc's allocator retains the freed buffers of every thread that has run a fetch.
ENV MALLOC_ARENA_MAX=2 MALLOC_MMAP_THRESHOLD_=1048576 MALLOC_TRIM_THRESHOLD_=4194304
USER 65532:65532
ENTRYPOINT ["vitrine"]
COPY --from=build /vitrine /usr/local/bin/vitrine
