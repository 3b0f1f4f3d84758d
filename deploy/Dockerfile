# From the repository's root: docker build -f deploy/Dockerfile -t rhowatch:0.2.0 .
FROM python:3.11.14-slim-bookworm

RUN useradd --uid 10001 --user-group --home-dir /data rhowatch \
 && install -d -o rhowatch -g rhowatch /data /var/cache/rhowatch

COPY pyproject.toml README.md LICENSE deploy/constraints.txt /usr/src/rhowatch/
COPY stream_features /usr/src/rhowatch/stream_features
COPY detector /usr/src/rhowatch/detector
COPY rhowatch /usr/src/rhowatch/rhowatch
RUN python -m venv /opt/rhowatch \
 && /opt/rhowatch/bin/pip install --no-cache-dir -c /usr/src/rhowatch/constraints.txt /usr/src/rhowatch

ENV PATH=/opt/rhowatch/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/rhowatch \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data

# The cache stays writable: on another model of CPU, the kernels are compiled again.
RUN python -c "from detector.kafka.service.worker import warm_up; warm_up()"

ENTRYPOINT ["rhowatch"]
CMD ["worker"]
