FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/cellvigil && /opt/cellvigil/bin/pip install --no-cache-dir ".[cluster,export]"

FROM python:3.12-slim
COPY --from=build /opt/cellvigil /opt/cellvigil
# Prometheus's image also runs as nobody, and so can read a token that this user wrote.
RUN install -d -o nobody -g nogroup /results /keys /token /cache
USER 65534:65534
ENV PATH=/opt/cellvigil/bin:$PATH HOME=/cache NUMBA_CACHE_DIR=/cache/numba
WORKDIR /results
ENTRYPOINT ["cellvigil"]
CMD ["--help"]
