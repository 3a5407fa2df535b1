# From the top of the repository: docker build -f docker/Dockerfile -t playhead:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/playhead
RUN /opt/playhead/bin/pip install --disable-pip-version-check -c constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /data playhead
COPY --from=build /opt/playhead /opt/playhead
ENV PATH=/opt/playhead/bin:$PATH
# By number, so that a kubelet can check runAsNonRoot.
USER 10001:10001
WORKDIR /data
EXPOSE 9080
ENTRYPOINT ["/opt/playhead/bin/playhead"]
CMD ["--help"]
