# One image for the dispatcher, the workers and Flower. Debian 13 has the bubblewrap that the strict profile needs.
FROM python:3.15-slim-trixie
COPY --from=node:26-trixie-slim /usr/local/bin /usr/local/bin
COPY --from=node:26-trixie-slim /usr/local/lib/node_modules /usr/local/lib/node_modules

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates git git-lfs libatomic1 openssh-client ripgrep \
    && rm -rf /var/lib/apt/lists/*

# The agents' CLIs, at the versions that the drivers are tested with.
COPY tests/agents/package.json tests/agents/package-lock.json /opt/agents/
RUN cd /opt/agents && npm ci --no-audit --no-fund && npm cache clean --force

COPY pyproject.toml requirements.lock README.md LICENSE /src/
COPY core /src/core
COPY dispatcher /src/dispatcher
COPY worker /src/worker
COPY cli /src/cli
RUN pip install --no-cache-dir --constraint /src/requirements.lock /src && rm -rf /src

RUN useradd --create-home --uid 10001 jobs && install --directory --owner jobs --mode 700 /data
USER jobs
WORKDIR /home/jobs
ENV PATH=/opt/agents/node_modules/.bin:$PATH CODING_JOBS_HOME=/data
ENTRYPOINT ["coding-jobs"]
