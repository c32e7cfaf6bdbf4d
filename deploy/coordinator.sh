#!/bin/sh
# The coordinator of docker-compose.yml: set up once, invite the sites named, and serve.
set -eu
umask 077

if [ ! -f "$ORION_COORDINATOR_DIR/coordinator.yaml" ]; then
    orion coordinator init --host "$PUBLIC_HOST" --rest-port "$REST_PORT" \
        --agent-port "$AGENT_PORT" > "$ORION_COORDINATOR_DIR/admin.token"
fi
for site in "$@"; do
    [ -s "$INVITATIONS/$site" ] || orion coordinator invite "$site" > "$INVITATIONS/$site"
done
exec orion coordinator run
