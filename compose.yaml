# A fleet on one host. docs/containers.md says how to make the three secrets, and how jobs are confined here.

x-ours: &ours
  build: .
  image: coding-jobs
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?make one with openssl rand -hex 32}@redis:6379/0
x-token: &token ${CODING_JOBS_TOKEN:?make one with openssl rand -hex 32}

x-often: &often
  interval: 15s
  timeout: 10s
  start_period: 30s

services:
  redis:
    image: redis:7.4
    user: redis
    restart: unless-stopped
    # The password goes by standard input, which keeps it out of the command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass "$$REDISCLI_AUTH"
        appendonly yes
        appendfsync always
        maxmemory-policy noeviction
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?make one with openssl rand -hex 32}
    volumes: [redis:/data]
    healthcheck:
      <<: *often
      test: [CMD, sh, -c, "redis-cli ping | grep -q PONG"]

  dispatcher:
    <<: *ours
    command: [dispatcher, --listen, "0.0.0.0:8443", --plain-http]
    environment:
      CODING_JOBS_REDIS_URL: *redis-url
      CODING_JOBS_TOKEN: *token
    ports: ["127.0.0.1:8443:8443"]
    volumes: [dispatcher:/data]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, coding-jobs, workers, list]

  worker:
    <<: *ours
    command: [worker]
    environment:
      CODING_JOBS_URL: http://dispatcher:8443
      CODING_JOBS_TOKEN: *token
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      GEMINI_API_KEY:
    # Unnamed, so that each replica has its own: a worker's folder is its identity.
    volumes: [/data, /home/jobs]
    # bubblewrap confines each job, and needs these to make its namespaces as an ordinary user.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    depends_on:
      dispatcher: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, coding-jobs, worker, --check]

  flower:
    <<: *ours
    command: [flower, --host, 0.0.0.0]
    environment:
      CODING_JOBS_REDIS_URL: *redis-url
      CODING_JOBS_FLOWER_PASSWORD: ${FLOWER_PASSWORD:?make one with openssl rand -hex 32}
    ports: ["127.0.0.1:5555:5555"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  redis:
  dispatcher:
