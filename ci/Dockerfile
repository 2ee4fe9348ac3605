# From the root of the personagate repository:
#   docker build --file ci/Dockerfile --tag personagate .
# Then, in your project:
#   docker run --rm --user "$(id -u):$(id -g)" --volume "$PWD:/project" --env AGENT_URL personagate
FROM python:3.15-slim

# git reads the baseline for --baseline-ref.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY personas personas
RUN pip install --no-cache-dir .
COPY ci/gate.sh /usr/local/bin/gate.sh

USER 1000:1000
WORKDIR /project
CMD ["sh", "/usr/local/bin/gate.sh"]
