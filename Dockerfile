# `sovr serve`, with its home in a volume. docs/install.md has the commands.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bins

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 sovr \
    && install --directory --owner sovr --mode 0700 /var/lib/sovr
COPY --from=build /src/target/release/sovr /src/target/release/sovr-mcp /src/target/release/sovr-mcp-approve /usr/local/bin/
USER 10001
ENV SOVR_MCP_HOME=/var/lib/sovr
VOLUME /var/lib/sovr
EXPOSE 8080
ENTRYPOINT ["sovr"]
CMD ["serve", "--listen", "0.0.0.0:8080"]
