# One real site. docs/deploy.md has the commands that enrol and start it.
name: orion-site

services:
  site:
    build: ..
    command: [orion, site, run]
    restart: unless-stopped
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # A database source is copied to /tmp, which therefore never reaches a disk.
    tmpfs: [/tmp]
    environment:
      # For a source with `password_env: SOURCE_PASSWORD`.
      SOURCE_PASSWORD: ${SOURCE_PASSWORD:-}
    volumes:
      - state:/var/lib/orion
      - ${ORION_DATA:?Set ORION_DATA to the directory that holds the table}:/data:ro

volumes:
  state: {}
