# Build it from the repository's root:
#   docker build -f ratelimit-server/Dockerfile -t ratelimit-server .
# Mount a directory and not its files, or a file that is replaced does not reload:
#   docker run -p 8080:8080 -v "$PWD/settings:/etc/ratelimit:ro" -e RATE_LIMIT_MODE=redis -e REDIS_URL ratelimit-server
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --path ratelimit-server --locked --root /installed

FROM debian:bookworm-slim
# The root certificates are for `rediss://` and for `--meter`.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/ratelimit-server /usr/local/bin/
USER 65534:65534
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/ratelimit-server"]
CMD ["/etc/ratelimit/limits.toml", "--listen", "0.0.0.0:8080", "--tokens", "/etc/ratelimit/tokens.txt"]
