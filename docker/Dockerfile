# From the project's root: docker build -f docker/Dockerfile -t crewtrace .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.13.15
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY rules rules
COPY src src
RUN uv venv --no-python-downloads --python python /opt/crewtrace
RUN uv pip install --python /opt/crewtrace '.[clickhouse]'

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home crewtrace && install -d -o crewtrace -m 700 /data
COPY --from=build /opt/crewtrace /opt/crewtrace
COPY docker/demo_crew.py /opt/demo/
ENV PATH=/opt/crewtrace/bin:$PATH
ENV CREWTRACE_STORE=/data/store
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /home/crewtrace
EXPOSE 4317 4318
HEALTHCHECK --interval=5s --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4318); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
# Needs CREWTRACE_TOKEN, since it listens beyond loopback.
CMD ["crewtrace", "serve", "--host", "0.0.0.0"]
