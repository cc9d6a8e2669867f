#!/usr/bin/env bash
# slow_link.sh RATE COMMAND...: runs the command as two ranks, in network namespaces joined by a link
# of that rate each way, such as 1gbit. It needs root and iproute2. BURST is what may pass at once
# after a pause; keep it well below the size of a message.
set -euo pipefail
rate=$1
shift
name=link$$
trap 'for rank in 0 1; do ip netns delete "$name-$rank"; done' EXIT
for rank in 0 1; do ip netns add "$name-$rank"; done
ip link add wire netns "$name-0" type veth peer wire netns "$name-1"
for rank in 0 1; do
  ip -n "$name-$rank" address add "10.0.0.$((rank + 1))/24" dev wire
  ip -n "$name-$rank" link set lo up
  ip -n "$name-$rank" link set wire up
  tc -n "$name-$rank" qdisc add dev wire root tbf rate "$rate" burst "${BURST:-256kb}" latency 20ms
done

export WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=wire OMP_NUM_THREADS=1
RANK=1 ip netns exec "$name-1" "$@" &
RANK=0 ip netns exec "$name-0" "$@" || { kill $!; exit 1; }
wait $!
