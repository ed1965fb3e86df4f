# One image for Dagster and for the ranks. See docs/deployment.md.
#   docker build --build-arg STACK=gpu .
#   docker build --build-arg STACK=cpu --build-arg TORCH_INDEX=URL .
FROM python:3.11-slim-bookworm

# torch.compile and DeepSpeed build operators when they first run.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

# cpu or gpu. torch's CUDA build brings CUDA and NCCL along; the driver comes from the machine.
ARG STACK=cpu
ARG TORCH_INDEX=
ENV PIP_CONSTRAINT=/source/constraints.txt PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /source

# The libraries have a layer of their own, which a change to the code leaves alone.
COPY pyproject.toml constraints.txt ./
RUN case "$STACK" in cpu | gpu) ;; *) echo "STACK must be cpu or gpu" >&2 && exit 1 ;; esac \
    && if [ -n "$TORCH_INDEX" ]; then pip install --no-deps --index-url "$TORCH_INDEX" torch; fi \
    && mkdir -p rec_pipeline assets/rec_pipeline_assets resources/rec_pipeline_resources && touch README.md \
    && pip install ".[$STACK,kubernetes,postgres,mlflow,wandb]" \
    && pip install --no-deps torchrec dagster-postgres dagster-k8s

COPY README.md ./
COPY rec_pipeline rec_pipeline
COPY assets assets
COPY resources resources
RUN pip install --no-deps --force-reinstall .

# Where GKE mounts the driver, and what NVIDIA's container runtime is to mount elsewhere.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 rec
USER 1000
WORKDIR /home/rec
CMD ["rec-pipeline", "doctor"]
