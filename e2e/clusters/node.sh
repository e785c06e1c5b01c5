# What the embedded cluster's nodes share. Source it.
# shellcheck shell=bash disable=SC2034
# shellcheck source=e2e/shell.sh
source "$(dirname "${BASH_SOURCE[0]}")/../shell.sh"

FIRST_NODE_IP=10.244.0.1 POD_NET=10.244.0.0/16

# The kubelet insists on these host-wide settings; show it private copies instead.
mask_sysctls() {
  local pair file
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${pair%=*} ]] || continue
    file=$(mktemp -p /run)
    echo "${pair#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${pair%=*}"
  done
}

cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# Mounts each controller afresh, so that it is rooted at this cluster's own group.
mount_cgroups_v1() {
  local name
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ name _; do
    [[ $name ]] || continue
    mkdir "/sys/fs/cgroup/${name#name=}"
    mount -t cgroup -o "${name/#name=/none,name=}" cgroup "/sys/fs/cgroup/${name#name=}"
  done </proc/self/cgroup
}

# A group that passes controllers on may hold no process, so the node's own move into a leaf.
mount_cgroups_v2() {
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/node
  echo 1 >/sys/fs/cgroup/node/cgroup.procs
  echo $$ >/sys/fs/cgroup/node/cgroup.procs
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

mount_sys() {
  local version=v1
  if cgroup_v2; then version=v2; fi
  mount -t sysfs sysfs /sys
  "mount_cgroups_$version"
}

# Runs a command as the first process of a new node.
in_new_namespaces() {
  exec unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc tini -- "$@"
}

# Gives a node its name and its own file systems. Call it in the node's directory.
set_up_host() {
  hostname "$1"
  mount_sys
  mkdir -p /var/lib/kubelet /var/lib/cni kubelet log
  mount -t tmpfs tmpfs /run
  mount -t tmpfs tmpfs /var/log
  mount -t tmpfs tmpfs /var/lib/cni
  mount --bind kubelet /var/lib/kubelet
  mount --make-rshared /
  mask_sysctls
}

# Makes the bridge for the pods of node N.
set_up_bridge() {
  ip link set lo up
  ip link add cni0 address "02:00:00:00:00:0$1" type bridge
  ip addr add "$2/24" dev cni0
  ip link set cni0 up
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  # A link-local address for each pod's veth would make Chromium abort its requests.
  sysctl -qew net.ipv6.conf.default.addr_gen_mode=1
}

start() { "$@" >"log/$1.log" 2>&1 & }

start_kubelet() {
  start kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$1" --housekeeping-interval 1m
  start kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr $POD_NET --conntrack-max-per-core 0
}
