# One gateway and its Redis. See docs/deploy.md.
name: trunkline

services:
  trunkline:
    build: ..
    image: trunkline
    # Collects the processes that servers leave behind.
    init: true
    restart: unless-stopped
    # Plain HTTP, so only for this machine and a proxy on it.
    ports: ["127.0.0.1:8000:8000"]
    environment:
      PUBLIC_URL: ${PUBLIC_URL:-}
      REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deploy.md}@redis:6379/0
      TRUNKLINE_SECRET: ${TRUNKLINE_SECRET:?see docs/deploy.md}
    volumes:
      # The folder, since a mounted file would not follow an editor that replaces it.
      - ./container:/etc/trunkline:ro
      - state:/var/lib/trunkline
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than `limits.drain` and the servers' own time to end.
    stop_grace_period: 30s
    depends_on:
      redis: { condition: service_healthy }

  redis:
    image: redis:8
    restart: unless-stopped
    user: redis
    # Grants, pins and quotas must outlast a restart and a full memory. Servers can reach this port.
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory
      - 512mb
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s
    volumes: ["redis:/data"]
    cap_drop: [ALL]

volumes:
  state:
  redis:
