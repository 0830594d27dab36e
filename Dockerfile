# docker build -t lionet .                       for processors, with MPI
# docker build -t lionet:cuda --target cuda .    for NVIDIA's GPUs as well
ARG EXTRAS=hub,lmdb,mpi,onnx,plot,serve,singa

FROM python:3.13-slim AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /dist /source

FROM python:3.13-slim AS base
ARG EXTRAS
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --only-binary=:all: "$(echo /dist/*.whl)[$EXTRAS]" \
    && useradd --create-home --uid 1000 lionet \
    && install --directory --owner lionet /workspace
WORKDIR /workspace
CMD ["lionet", "--help"]

# CUDA's libraries come as wheels, and NVIDIA's container toolkit mounts the driver, so no other base image is needed.
FROM base AS cuda
ARG EXTRAS
RUN --mount=from=wheel,source=/dist,target=/dist \
    pip install --no-cache-dir --only-binary=:all: "$(echo /dist/*.whl)[cuda,$EXTRAS]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
USER 1000
