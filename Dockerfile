FROM python:3.15-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/orion uv sync --frozen --no-default-groups --no-editable \
    --compile-bytecode --no-cache --extra postgres --extra excel --extra stats

FROM python:3.15-slim
# A new volume takes the owner of the directory that it is mounted on.
RUN useradd --create-home --uid 10001 orion \
    && install -d -o orion -g orion -m 700 /var/lib/orion /var/lib/orion-invitations
COPY --from=build /opt/orion /opt/orion
COPY deploy /opt/orion/deploy
ENV PATH=/opt/orion/bin:$PATH \
    ORION_COORDINATOR_DIR=/var/lib/orion \
    ORION_SITE_DIR=/var/lib/orion
USER 10001
WORKDIR /var/lib/orion
# Compile the kernels now, so that a container starts quickly.
RUN python -c "import orion_core; orion_core.warm_up(discrete=True)"
EXPOSE 8443 8444
CMD ["orion", "--help"]
