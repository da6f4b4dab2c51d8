FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -o /out/sublet \
    -ldflags "-s -w -X github.com/sublet/sublet/internal/cli.release=$VERSION" ./cmd/sublet
RUN mkdir /out/state

# The image has no Redis, so its config must name `backends`.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/sublet /usr/local/bin/sublet
COPY --from=build --chown=65532:65532 /out/state /var/lib/sublet
ENV PATH=/usr/local/bin STATE_DIRECTORY=/var/lib/sublet
USER 65532:65532
# Every command looks for sublet.yaml here.
WORKDIR /etc/sublet
EXPOSE 6380 6381
ENTRYPOINT ["sublet"]
CMD ["serve", "--log-format", "json"]
