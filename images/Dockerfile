# Two targets: `pool` (every daemon, the tools, and a shell for jobs) and `operator`.
# Dependencies have layers of their own, so a change of code rebuilds in seconds.
ARG BASE=python:3.11-slim

FROM ${BASE} AS runtime
# Official Python images come without byte code, which a read-only pod could never write.
RUN (command -v tini || (apt-get update && apt-get install -y --no-install-recommends tini \
        && rm -rf /var/lib/apt/lists/*)) \
    && python3 -m compileall -q -x 'test|lib2to3' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
    && python3 -m venv /opt/condorpool \
    && groupadd --gid 10001 condor \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --shell /bin/bash condor
ENV PATH=/opt/condorpool/bin:$PATH PYTHONUNBUFFERED=1 LANG=C.UTF-8

FROM runtime AS requirements
COPY pyproject.toml /
RUN python -c 'import tomllib; project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
    print(*project["dependencies"], sep="\n", file=open("/pool.txt", "w")); \
    print(*project["optional-dependencies"]["operator"], sep="\n", file=open("/operator.txt", "w"))'
COPY constraints.txt /

FROM runtime AS dependencies
ARG PIP_CERT PIP_INDEX_URL
COPY --from=requirements /pool.txt /operator.txt /constraints.txt /usr/src/
RUN pip install --no-cache-dir -c /usr/src/constraints.txt -r /usr/src/pool.txt

FROM dependencies AS operator-dependencies
ARG PIP_CERT PIP_INDEX_URL
RUN pip install --no-cache-dir -c /usr/src/constraints.txt -r /usr/src/operator.txt

FROM runtime AS wheel
ARG PIP_CERT PIP_INDEX_URL
RUN pip install --no-cache-dir hatchling
COPY . /src
RUN cd /src && touch README.md && python -m hatchling build --target wheel --directory /wheel

FROM operator-dependencies AS operator
COPY --from=wheel /wheel /usr/src/wheel
RUN pip install --no-cache-dir --no-index --no-deps /usr/src/wheel/*.whl
USER 10001:10001
CMD ["python", "-m", "condorpool_operator"]

FROM dependencies AS packing-tools
RUN apt-get update && apt-get install -y --no-install-recommends binutils busybox-static

# What a pod copies to run a worker in any image.
FROM packing-tools AS packed
COPY --from=wheel /wheel /usr/src/wheel
COPY images/runtime /usr/src/runtime
RUN pip install --no-cache-dir --no-index --no-deps --no-compile /usr/src/wheel/*.whl \
    && python /usr/src/runtime/pack.py \
    && env | cut -d= -f1 | grep -v -i -e '^HOME$' -e '^HOSTNAME$' -e _proxy >/.condorpool/own-variables

FROM dependencies AS pool
# For copying to and from an access point.
RUN apt-get update && apt-get install -y --no-install-recommends rsync && rm -rf /var/lib/apt/lists/*
COPY --from=packed /.condorpool /.condorpool
COPY --from=wheel /wheel /usr/src/wheel
RUN pip install --no-cache-dir --no-index --no-deps /usr/src/wheel/*.whl
# /tmp and /var/tmp lead to /pod, by way of links that a worker replaces to give each job its own
# (startd/sandbox/tmp_links.py). The line in bash.bashrc is for a shell of `kubectl exec` there.
RUN links=/var/lib/condorpool-links && mkdir -p $links /pod/var && rm -rf /tmp /var/tmp \
    && mkdir -m 1777 /pod/tmp /pod/var/tmp \
    && ln -s /pod/tmp $links/tmp && ln -s $links/tmp /tmp \
    && ln -s /pod/var/tmp $links/var-tmp && ln -s $links/var-tmp /var/tmp \
    && echo '[ -d /tmp ] || exec 1009</pod/tmp 1010</pod/var/tmp' >>/etc/bash.bashrc
USER 10001:10001
