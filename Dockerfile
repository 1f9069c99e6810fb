# docker build -t trunkline .    See docs/deploy.md.
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY gateway gateway
COPY backends backends
# hadolint ignore=DL3013
RUN python -m venv /opt/trunkline \
    && /opt/trunkline/bin/pip install --no-cache-dir --constraint constraints.txt ".[otel,redis]" uv

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/trunkline trunkline \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/trunkline
COPY --from=build /opt/trunkline /opt/trunkline
COPY deploy/container/config.json /etc/trunkline/config.json
ENV PATH=/opt/trunkline/bin:$PATH \
    TRUNKLINE_HOME=/var/lib/trunkline \
    TRUNKLINE_CONFIG=/etc/trunkline/config.json
USER 10001:10001
WORKDIR /var/lib/trunkline
VOLUME /var/lib/trunkline
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["trunkline"]
CMD ["serve", "--http", "0.0.0.0:8000", "--log-format", "json"]
