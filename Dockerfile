# docker build -t tensord .                      the GPU image
# docker build -t tensord:cpu --target cpu .     without NVIDIA's libraries

# CUDA 13 needs driver 580 or later. For an older driver, name a 12.x runtime image.
ARG CUDA_IMAGE=nvidia/cuda:13.0.2-runtime-ubuntu24.04

FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make dist VERSION="$VERSION" ARCHS="$(go env GOARCH)" \
    && mkdir /release \
    && tar -xzf dist/tensord-*.tar.gz -C /release --strip-components=1

# Only what tensord opens. The NVIDIA runtime mounts the driver's library and NVML.
FROM ${CUDA_IMAGE} AS cuda
RUN mkdir /libraries \
    && cd /usr/local/cuda/lib64 \
    && cp -L libnvrtc.so.?? libnvrtc-builtins.so.??.? libcublasLt.so.?? /libraries/ \
    && cp /NGC-DL-CONTAINER-LICENSE /libraries/

FROM debian:bookworm-slim AS base
# A new volume takes its owner from the folder that it covers. KServe runs the image as another user, who needs /cache too.
RUN useradd --uid 10001 --user-group --no-create-home tensord \
    && install -d -o tensord -g tensord /models /data \
    && install -d -o tensord -g tensord -m 1777 /cache
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV TENSORD_ADDR=0.0.0.0:8000 TENSORD_CACHE=/cache
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["tensord", "health"]
ENTRYPOINT ["tensord"]
CMD ["serve"]

FROM base AS cpu
COPY --from=build /release/tensord /usr/local/bin/
COPY --from=build /release/LICENSE /release/THIRD_PARTY_LICENSES /usr/local/share/doc/tensord/

FROM base AS gpu
COPY --from=cuda /libraries /opt/cuda
COPY --from=build /release/tensord /usr/local/bin/
COPY --from=build /release/LICENSE /release/THIRD_PARTY_LICENSES /usr/local/share/doc/tensord/
ENV TENSORD_CUDA_PATH=/opt/cuda NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
