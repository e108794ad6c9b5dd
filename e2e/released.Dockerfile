# The last release's code in today's image, for test_upgrade.py. They share all layers but one, so
# it builds and loads in seconds.
ARG IMAGE
FROM ${IMAGE}
USER root
COPY . /src
RUN pip --python /opt/extender install --no-cache-dir --no-deps --force-reinstall /src
USER 65532:65532
