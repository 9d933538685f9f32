# docker build -t portreeve:0.1.0 .
#
# Alpine's toolchain links statically, so the image needs no C library and has no shell.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache ca-certificates linux-headers musl-dev
WORKDIR /src
COPY . .
# The benchmarks' profile has LTO, and needs about 5 GiB of memory.
RUN cargo install --locked --profile bench --path . --root /out

FROM scratch
# AWS is verified against the system's roots.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/portreeve /portreeve
USER 65532:65532
EXPOSE 8080 9443
# The kubelet probes /healthz and /readyz.
HEALTHCHECK NONE
ENTRYPOINT ["/portreeve"]
CMD ["serve"]
