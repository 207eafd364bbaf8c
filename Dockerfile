ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/tauroc
COPY requirements/run.txt /source/
RUN /opt/tauroc/bin/pip install --no-cache-dir --requirement /source/run.txt
COPY pyproject.toml README.md LICENSE /source/
COPY schemas /source/schemas
COPY service /source/service
RUN /opt/tauroc/bin/pip install --no-cache-dir --no-deps /source \
    && /opt/tauroc/bin/pip uninstall --yes pip \
    && find /opt/tauroc -type d -name tests -prune -exec rm -r {} +

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin tauroc \
    && install --directory --owner tauroc --mode 700 /data
COPY --from=build /opt/tauroc /opt/tauroc
ENV PATH=/opt/tauroc/bin:$PATH \
    TAUROC_DATABASE_URL=sqlite:////data/tauroc.db
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python3", "-c", "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8000' + os.getenv('SCRIPT_NAME', '') + '/health/ready', timeout=4)"]
ENTRYPOINT ["tauroc"]
CMD ["serve", "--host", "0.0.0.0"]
