# docker build -t espalier .                        the CPU image
# docker build -t espalier:cuda --target cuda .     the image for NVIDIA GPUs
# docs/deploy.md shows how to run them.
# Debian and Ubuntu withdraw a package when they update it, so pinning its version would break the build.
# hadolint global ignore=DL3008
ARG NODE_VERSION=24
ARG CUDA_VERSION=13.0.2

FROM node:${NODE_VERSION}-bookworm-slim AS libraries
WORKDIR /opt/espalier
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund

FROM libraries AS typescript
COPY tsconfig.json ./
COPY packages packages
RUN npm run prepare && rm -f dist/.*tsbuildinfo

# Everything but the engine: what the npm package has, less the engine's sources.
FROM scratch AS package
COPY --from=libraries /opt/espalier /opt/espalier
COPY --from=typescript /opt/espalier/dist /opt/espalier/dist
COPY packages/dashboard/page /opt/espalier/packages/dashboard/page
COPY bin /opt/espalier/bin
COPY examples /opt/espalier/examples
COPY templates /opt/espalier/templates
COPY LICENSE /opt/espalier/

# The engine has kernels for each instruction set and chooses at run time, so the builder's CPU does not matter.
FROM libraries AS cpu-engine
RUN apt-get update \
  && apt-get install -y --no-install-recommends cmake g++ ninja-build \
  && rm -rf /var/lib/apt/lists/*
COPY CMakeLists.txt ./
COPY install install
COPY native native
ARG MAX_JOBS
RUN ESPALIER_CUDA=0 node_modules/.bin/jiti install/main.ts

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS cuda-engine
RUN apt-get update \
  && apt-get install -y --no-install-recommends cmake g++ libatomic1 ninja-build \
  && rm -rf /var/lib/apt/lists/*
COPY --from=libraries /usr/local/bin/node /usr/local/bin/node
COPY --from=libraries /opt/espalier /opt/espalier
WORKDIR /opt/espalier
COPY CMakeLists.txt ./
COPY install install
COPY native native
ARG MAX_JOBS
# Named here, so that the image never depends on the cards of the machine that builds it.
ARG CUDAARCHS="80;90;120"
RUN ESPALIER_CUDA=1 node_modules/.bin/jiti install/main.ts

FROM nvidia/cuda:${CUDA_VERSION}-runtime-ubuntu24.04 AS cuda
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates libatomic1 tini \
  && rm -rf /var/lib/apt/lists/* \
  && install -d -o 1000 -g 1000 /models /data \
  && ln -s /opt/espalier/bin/espalier.js /usr/local/bin/espalier
COPY --from=libraries /usr/local/bin/node /usr/local/bin/node
COPY --from=package /opt/espalier /opt/espalier
COPY --from=cuda-engine /opt/espalier/build/cuda.json /opt/espalier/build/
COPY --from=cuda-engine /opt/espalier/build/Release/*.node /opt/espalier/build/Release/
ENV HF_HOME=/models/huggingface
USER 1000:1000
WORKDIR /data
VOLUME ["/models", "/data"]
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=10m \
  CMD ["node", "-e", "fetch('http://127.0.0.1:8000/health').then((r) => process.exit(r.ok ? 0 : 1))"]
ENTRYPOINT ["tini", "--", "espalier"]
# Naming the backend makes a container that was given no GPU fail, where it would serve slowly on the CPU.
CMD ["serve", "--host", "0.0.0.0", "--model-path", "/models/model", "--backend", "cuda"]

# Last, so that it is the default target.
FROM node:${NODE_VERSION}-bookworm-slim AS cpu
RUN apt-get update \
  && apt-get install -y --no-install-recommends ca-certificates tini \
  && rm -rf /var/lib/apt/lists/* \
  && install -d -o 1000 -g 1000 /models /data \
  && ln -s /opt/espalier/bin/espalier.js /usr/local/bin/espalier
COPY --from=package /opt/espalier /opt/espalier
COPY --from=cpu-engine /opt/espalier/build/cuda.json /opt/espalier/build/
COPY --from=cpu-engine /opt/espalier/build/Release/*.node /opt/espalier/build/Release/
ENV HF_HOME=/models/huggingface
USER 1000:1000
WORKDIR /data
VOLUME ["/models", "/data"]
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=10m \
  CMD ["node", "-e", "fetch('http://127.0.0.1:8000/health').then((r) => process.exit(r.ok ? 0 : 1))"]
# tini passes SIGTERM on, and reaps what plugins' child processes leave behind.
ENTRYPOINT ["tini", "--", "espalier"]
# The server refuses this address unless ESPALIER_API_KEY is set.
CMD ["serve", "--host", "0.0.0.0", "--model-path", "/models/model"]
