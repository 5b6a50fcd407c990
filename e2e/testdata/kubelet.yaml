apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /var/lib/kubelet/static
fileCheckFrequency: 1s
syncFrequency: 2s
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
resolvConf: ""

# Leave the machine alone, and start pods however full or busy it is.
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
evictionHard: {memory.available: "1"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
