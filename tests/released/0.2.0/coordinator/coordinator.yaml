# An ORION coordinator. Restart it after a change. Paths are relative to this file.

format: 1

# The names or addresses that sites and analysts reach this machine by. The server certificate
# holds all of them, and invitations use the first.
hosts:
- localhost
- 127.0.0.1

# The address to bind. 0.0.0.0 is all of IPv4, and :: all of both kinds.
listen: 127.0.0.1

# HTTPS, for analysts and for enrolment.
rest_port: 18443

# gRPC with mutual TLS, for site agents.
agent_port: 18444

# The REST API's address from outside, where a proxy stands in front.
public_url: null

# The host:port pairs that new sites will try in turn, if not the first host and agent_port.
# List a standby coordinator here too.
agent_addresses: []

# Your own certificate chain for the REST API, in PEM. Agents' streams always use the
# coordinator's own authority.
certificate: null

# That certificate's private key.
key: null

# Serve REST as plain HTTP on 127.0.0.1 only, for a reverse proxy that provides TLS at
# public_url.
behind_proxy: false

# A PostgreSQL URL, as in postgresql://orion:password@db/orion. Without one, SQLite in this
# folder.
database: null

# On PostgreSQL, how long the active coordinator may be frozen or cut off before a standby takes
# over.
takeover_seconds: 15.0

# Further jobs wait in the queue, as do those that wait for a site.
max_running_jobs: 32

# Past this, an analyst who has an equal share of all jobs gets HTTP 429.
max_queued_jobs: 100

# The memory that running jobs may take together. Further jobs wait in the queue, and a job that
# needs more by itself is refused.
job_memory_gb: 2.0

# How long a job waits for a site's approval.
approval_hours: 72.0

# How long a connected site may work on one round.
reply_hours: 6.0

# The life of site and server certificates. They renew after a third of it.
certificate_days: 90.0
