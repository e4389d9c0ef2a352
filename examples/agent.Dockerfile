# An image for the coding agents in config/samples. It contains no Vitrine components and no API key.
# Remove the agents that you do not use, and add your project's compilers and test tools.
FROM node:26-bookworm-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git git-lfs ripgrep \
    && rm -rf /var/lib/apt/lists/*

RUN npm install --global @anthropic-ai/claude-code@2.1.361 @openai/codex@0.182.0 opencode-ai@1.19.6 \
    && npm cache clean --force

# Disable automatic updates. To update an agent, rebuild the image.
ENV DISABLE_AUTOUPDATER=1 OPENCODE_DISABLE_AUTOUPDATE=1

# The kubelet can verify runAsNonRoot only for a numeric user.
USER 1000
