# Any other base needs pip and, for the static pod, openssl.
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
RUN python -m venv --without-pip /opt/extender
WORKDIR /src
# Dependencies first, so that a change to the source does not install them again.
COPY requirements.txt .
RUN pip --python /opt/extender install --no-cache-dir --no-deps -r requirements.txt
COPY pyproject.toml README.md ./
COPY extender extender
# The check fails the build when requirements.txt has fallen behind pyproject.toml.
RUN pip --python /opt/extender install --no-cache-dir --no-deps . \
    && pip --python /opt/extender check

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/extender /opt/extender
ENV PATH=/opt/extender/bin:$PATH PYTHONDONTWRITEBYTECODE=1
# glibc then returns large buffers when they are freed, so resident memory follows what is in use.
ENV MALLOC_MMAP_THRESHOLD_=131072
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["extender"]
CMD ["serve"]
