FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package inferscale

# The stand-in engine that `make e2e-kind` runs as pods. It is no part of the image below.
FROM build AS build-engine
RUN cargo build --locked --release --package testbed

FROM gcr.io/distroless/cc-debian12:nonroot AS engine
COPY --from=build-engine /source/target/release/testbed /testbed
ENTRYPOINT ["/testbed", "engine"]

# The C library and CA certificates, and no shell. Time zones are compiled in.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/inferscale /inferscale
USER 65532:65532
ENTRYPOINT ["/inferscale"]
CMD ["run", "--listen=:8080"]
