# Each value is a flag of `brink install`. brink runs in the namespace brink-system, wherever the release is.

# Required, since no image is published: PREFIX/brink-operator:TAG and PREFIX/brink-agent:TAG.
image:
  prefix: ""
  tag: ""
# The names of Secrets in brink-system to pull them with.
imagePullSecrets: []
# The name of a dockerconfigjson Secret in brink-system that pulls the images of sandboxes.
registrySecret: ""

# Where callers outside the cluster reach the gateway. Without it, they are told of its Service.
gatewayUrl: ""
# Further names and addresses for its certificate.
gatewayNames: []
# They share the pools, and one CPU grants about 1,000 leases a second.
gatewayReplicas: 2
gatewayService:
  # ClusterIP, NodePort or LoadBalancer. A balancer must pass TCP through.
  type: ClusterIP
  annotations: {}

# Where agents keep guests' disks and images on their nodes: by default /var/lib/brink.
stateDir: ""
# Of the agents and the holder pods. null tolerates every taint.
tolerations: null
agentPriorityClass: ""
holderPriorityClass: ""

# What pools and sweeps may take of a node. null leaves the default.
host:
  # Offer the Process runtime, which is no security boundary.
  allowProcess: false
  # Let the NoSMT placement take SMT siblings offline.
  allowOfflineSiblings: false
  # Let sandbox.network.mode be Egress, which reaches public addresses.
  allowEgress: false
  # Ranges within which network.allow may name addresses that are not public, such as 10.1.2.0/24.
  egressOpen: []
  # Ranges that are to count as not public, such as that of the nodes.
  egressClosed: []
  # Resolvers for sandboxes: by default the node's.
  egressDns: []
  # Cores kept for the system: by default 1 in 16, at most 4.
  reserveCores: null
  # Memory kept for the system, such as 8Gi: by default a twentieth, at least 1Gi.
  reserveMemory: null
  # Disk kept free in the state directory's filesystem, such as 50Gi: by default 15% of it.
  reserveDisk: null
  # The namespaces that may pull with registrySecret.
  registrySecretFor: []
  # Where built images go, such as registry.example/brink. It is written with registrySecret.
  buildRegistry: null
  # The most guest vCPUs per host CPU.
  maxDensity: null
  # The most that a node's writable layers may add up to, such as 500Gi.
  maxDisk: null
  # The most that a node keeps of sandboxes' images, and that one of them may unpack to.
  imageCache: null
  maxImageSize: null
  # Places to try before a registry, such as docker.io=mirror.example/hub.
  registryMirror: []
  # Registries and mirrors with plain HTTP or an unverified certificate.
  insecureRegistry: []
  # An HTTP proxy through which nodes reach registries, and the hosts that they reach without it.
  registryProxy: null
  registryNoProxy: []
