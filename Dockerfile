# Any Debian image with python3 (3.11 or later) and its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/whytree \
    && /opt/whytree/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt ".[dask]" \
    && /opt/whytree/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /data whytree \
    && install --directory --owner whytree --group whytree --mode 0700 /data /tables /var/cache/whytree
COPY --from=build /opt/whytree /opt/whytree
# The cache is keyed by CPU, so it stays writable: another kind of machine compiles again when it starts.
ENV PATH=/opt/whytree/bin:$PATH NUMBA_CACHE_DIR=/var/cache/whytree PYTHONUNBUFFERED=1
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
RUN whytree compile

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=300s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["whytree", "serve", "--host", "0.0.0.0"]
