#!/bin/sh
# A hospital of docker-compose.yml: simulate its table and join once, then serve.
set -eu
table="$ORION_SITE_DIR/patients.csv"
config="$ORION_SITE_DIR/site.yaml"

if [ ! -f "$config" ]; then
    python - "$1" "$table" <<'PYTHON'
import sys
from orion_core.simulation.hospitals import simulate_hospitals
simulate_hospitals().tables[sys.argv[1]].write_csv(sys.argv[2])
PYTHON
    orion site join "$(cat "$INVITATIONS/$1")" "$table"
fi
exec orion site run
