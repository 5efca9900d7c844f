#!/bin/bash
# kubernetes.sh SERVERS FOLDER PAUSE_IMAGE: one node with its control plane. It needs mount and PID namespaces of its own.
# Pods share the network, which is loopback alone, and have no cgroups, so their limits are not enforced.
set -euo pipefail
servers=$1 folder=$2 pause=$3
export PATH=$servers/kubernetes/bin:$servers/debian/usr/bin:$servers/debian/usr/sbin:$PATH KUBECONFIG=$folder/admin.json
cd "$folder"
for private in /run /var/log /var/lib; do mount -t tmpfs none $private; done
mount --make-rshared /
# The kubelet would set these for the whole machine, so it is shown copies.
for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
  if [ -e /proc/sys/$name ]; then
    cat /proc/sys/$name >"/run/${name##*/}"
    mount --bind "/run/${name##*/}" /proc/sys/$name
  fi
done

openssl genrsa -out accounts.key 2048
etcd --data-dir /run/etcd --{listen,advertise}-client-urls=http://127.0.0.1:12379 \
  --listen-peer-urls=http://127.0.0.1:12380 >etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:12379 --cert-dir=certs --{bind,advertise}-address=127.0.0.1 \
  --secure-port=16443 --endpoint-reconciler-type=none --token-auth-file=tokens --authorization-mode=RBAC \
  --service-account-{key,signing-key}-file=accounts.key --service-account-issuer=https://localhost \
  --service-cluster-ip-range=10.0.0.0/24 --kubelet-preferred-address-types=Hostname >api.log 2>&1 &

mkdir -p /run/cni
echo '{"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]}' >/run/cni/lo.conflist
cat >containerd.toml <<END
version = 2
root = "/var/lib/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause"
restrict_oom_score_adj = true
disable_cgroup = true
disable_apparmor = true
cni = {bin_dir = "$servers/debian/usr/lib/cni", conf_dir = "/run/cni"}
END
containerd -c containerd.toml >containerd.log 2>&1 &

until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
chmod a+rX certs certs/apiserver.crt
common=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0)
kube-controller-manager "${common[@]}" --service-account-private-key-file=accounts.key \
  --root-ca-file=certs/apiserver.crt --flex-volume-plugin-dir=/run/flex >controllers.log 2>&1 &
kube-scheduler "${common[@]}" >scheduler.log 2>&1 &
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /run/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
END
# It comes back after it is killed, once the file `paused` is gone.
while true; do
  while [ -e paused ]; do sleep 0.2; done
  kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --cert-dir=/run/kubelet --hostname-override=127.0.0.1 \
    >>kubelet.log 2>&1 || sleep 0.5
done
