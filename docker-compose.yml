# A coordinator, PostgreSQL and three simulated hospitals. docs/deploy.md runs a first job on them.
name: orion

x-orion: &orion
  build: .
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-hospital: &hospital
  <<: *orion
  environment:
    INVITATIONS: /var/lib/orion-invitations
  networks: [federation]
  depends_on:
    coordinator: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: orion
      POSTGRES_PASSWORD: ${ORION_DATABASE_PASSWORD:-demo}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=orion]
      interval: 2s
      retries: 30

  coordinator:
    <<: *orion
    command: [sh, /opt/orion/deploy/coordinator.sh, north, south, east]
    environment:
      PUBLIC_HOST: coordinator
      REST_PORT: "8443"
      AGENT_PORT: "8444"
      INVITATIONS: /var/lib/orion-invitations
      ORION_DATABASE: postgresql://orion@postgres/orion
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${ORION_DATABASE_PASSWORD:-demo}
      ORION_CA: /var/lib/orion/ca.pem
    ports: ["127.0.0.1:8443:8443"]
    volumes: ["coordinator:/var/lib/orion", "invitations:/var/lib/orion-invitations"]
    networks: [database, federation]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, /opt/orion/deploy/ready.py]
      interval: 3s
      start_period: 120s

  north:
    <<: *hospital
    command: [sh, /opt/orion/deploy/hospital.sh, north]
    volumes: ["north:/var/lib/orion", "invitations:/var/lib/orion-invitations:ro"]

  south:
    <<: *hospital
    command: [sh, /opt/orion/deploy/hospital.sh, south]
    volumes: ["south:/var/lib/orion", "invitations:/var/lib/orion-invitations:ro"]

  east:
    <<: *hospital
    command: [sh, /opt/orion/deploy/hospital.sh, east]
    volumes: ["east:/var/lib/orion", "invitations:/var/lib/orion-invitations:ro"]

networks:
  federation: {}
  database: {internal: true}

volumes:
  database: {}
  coordinator: {}
  invitations: {}
  north: {}
  south: {}
  east: {}
