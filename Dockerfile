# docker build --build-arg COMMIT="$(git rev-parse HEAD)" --tag gputally .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG COMMIT=""
RUN go build -ldflags "-s -w -X github.com/gputally/gputally/internal/app/process.linkedCommit=${COMMIT}" -o /out/ ./cmd/... \
    && deploy/package/licences.sh > /THIRD_PARTY_LICENCES

# DuckDB needs libstdc++, and NVIDIA's runtime adds NVML only beside glibc.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /THIRD_PARTY_LICENCES /usr/share/doc/gputally/
COPY --from=build /out/gputally /out/gputally-agent /usr/local/bin/
RUN install -d -o 65532 -g 65532 -m 0700 /var/lib/gputally
USER 65532:65532
ENV GPUTALLY_DATA=/var/lib/gputally GPUTALLY_LISTEN=:8231
VOLUME /var/lib/gputally
EXPOSE 8231
ENTRYPOINT ["gputally"]
CMD ["serve"]
