# From the repository's root: docker build -f deploy/docker/Dockerfile -t wattgate .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# NVIDIA's library is loaded at run time and needs glibc, so this is not Alpine or scratch.
FROM docker.io/library/debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/wattgate /usr/local/bin/
COPY --chmod=755 deploy/docker/wattgate-entrypoint /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/wattgate/
RUN install -d -o 10001 -g 10001 /var/lib/wattgate-gate
ENV WATTGATE_STATE_DIR=/var/lib/wattgate-gate NVIDIA_DRIVER_CAPABILITIES=utility
USER 10001:10001
WORKDIR /var/lib/wattgate-gate
VOLUME /var/lib/wattgate-gate
EXPOSE 8100 8101
ENTRYPOINT ["wattgate-entrypoint"]
CMD ["--help"]
