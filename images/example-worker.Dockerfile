# A worker group's own image: ours, plus whatever its jobs need.
ARG POOL_IMAGE
FROM ${POOL_IMAGE}
USER root
RUN printf '#!/bin/sh\necho "hello from the example image"\n' >/usr/local/bin/greet \
    && chmod +x /usr/local/bin/greet
USER 10001:10001
