FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY client client
COPY service service
RUN python -m venv --without-pip /opt/sluicegate \
    && pip --python /opt/sluicegate/bin/python install --no-cache-dir '.[envoy]'
COPY deploy/healthcheck.py /opt/sluicegate/

FROM python:3.11-slim
COPY --from=build /opt/sluicegate /opt/sluicegate
RUN install -d -o 10001 -g 10001 /data
USER 10001:10001
ENV PATH=/opt/sluicegate/bin:$PATH
ENV SLUICEGATE_LISTEN=0.0.0.0:50051 SLUICEGATE_HTTP=0.0.0.0:8080
EXPOSE 50051 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
    CMD ["python", "/opt/sluicegate/healthcheck.py"]
# No default store or access rule: a fleet that forgot ETCD_ENDPOINTS must not start on SQLite.
ENTRYPOINT ["sluicegate"]
CMD ["serve"]
