#!/bin/bash
# The first process of an emulated node. scripts/vm.sh puts it on the node's disk, and gives it the node's number as its
# argument. Every path and setting here is the node's own.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
number=$1 settings=/etc/kubernetes
address=192.168.50.1$number

mkdir -p /dev/shm
mount -t tmpfs tmpfs /dev/shm
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# As under systemd, the node's own programs share one control group. Each by itself would outweigh all the pods together,
# and starting a few containers would stop those for many seconds.
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/system
echo 30 >/sys/fs/cgroup/system/cpu.weight
echo $$ >/sys/fs/cgroup/system/cgroup.procs
mount --make-rshared /
hostname "node-$number"
echo "127.0.0.1 localhost node-$number" >/etc/hosts
echo "nameserver 192.168.50.1" >/etc/resolv.conf
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

modprobe --all virtio_net br_netfilter nf_conntrack overlay
echo 1 >/proc/sys/net/ipv4/ip_forward
ip -batch - <<END
link set lo up
link set eth0 up
address add $address/24 dev eth0
route add default via 192.168.50.1
route add 10.244.$((3 - number)).0/24 via 192.168.50.1$((3 - number))
END
mkdir -p /etc/cni/net.d
sed "s|SUBNET|10.244.$number.0/24|" $settings/network.json >/etc/cni/net.d/network.conflist

containerd --config $settings/containerd.toml &>/var/log/containerd.log &
kube-proxy --kubeconfig $settings/kubeconfig --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 &>/var/log/kube-proxy.log &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
# `vm.sh load` sends image archives to this port.
busybox nc -ll -p 5000 -e bash -c 'cat >/run/$$.tar && ctr -n k8s.io images import /run/$$.tar 2>&1 && sync && echo imported; rm /run/$$.tar' &
# Measuring every container's usage every ten seconds would take much of an emulated CPU.
kubelet --kubeconfig $settings/kubeconfig --config $settings/kubelet.yaml --node-ip "$address" --housekeeping-interval 2m &>/var/log/kubelet.log &
wait
