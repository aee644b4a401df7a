# docker build -f packaging/rocm.Dockerfile -t yoke:rocm .
ARG BASE=rocm/dev-ubuntu-24.04:7.0-complete
FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /yoke
COPY . .
RUN make && scripts/build_hip_module.sh
# A build that misses the vendor's compiler or libraries goes on without them, which must not pass here.
RUN build/yoke --version | grep -z 'devices:.*hip.*modules: mpi, rccl' && make deb

FROM $BASE
RUN --mount=from=build,source=/yoke/build/packages,target=/packages \
    apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y /packages/yoke_*.deb && \
    rm -rf /var/lib/apt/lists/*
CMD ["yoke", "--help"]
