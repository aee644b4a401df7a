# docker build -f packaging/cuda.Dockerfile -t yoke:cuda .
ARG BASE=nvidia/cuda:12.8.1-cudnn-devel-ubuntu24.04
ARG RUNTIME=nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04
FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /yoke
COPY . .
RUN make
# A build that misses the vendor's compiler or libraries goes on without them, which must not pass here.
RUN build/yoke --version | grep -z 'devices:.*cuda.*modules: mpi, nccl, cudnn' && make deb

FROM $RUNTIME
RUN --mount=from=build,source=/yoke/build/packages,target=/packages \
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y /packages/yoke_*.deb && \
    rm -rf /var/lib/apt/lists/*
CMD ["yoke", "--help"]
