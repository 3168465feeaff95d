"""An empty cluster whose one node is the lab, with a real kubelet, containerd and kube-proxy.

Pods and Services have addresses only inside the lab. So whatever uses brink runs in there, and `kubectl logs`
and `kubectl exec`, for which the API server would dial the node, are out.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from brink.dev.control_plane import LOOPBACK_FROM_LAB, SERVICE_RANGE, ControlPlane
from brink.dev.lab import Lab
from brink.downloads.programs import fetch, kubernetes
from brink.tools import cache, programs
from e2e.support.cluster import Cluster, eventually
from e2e.support.images import AGENT, NEXT_TAG, OPERATOR, PAUSE, Images
from hack.downloads import unpack_packages
from tests.support.buildah import run

NAME = "lab"
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    # Counting the files of every container is slow under emulation.
    "localStorageCapacityIsolation": False,
}
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}
_CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
stats_collect_period = 3600
cni = {{bin_dir = "{plugins}", conf_dir = "{networks}"}}
"""
_UNPACKING_ONLY = """\
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""


class KubeletCluster(Cluster):
    def __init__(self, folder):
        super().__init__(folder, lab=True)
        self.host = Lab(folder / "lab")

    @classmethod
    @contextlib.contextmanager
    def running(cls, folder):
        cluster = cls(folder)
        runtime = _container_runtime()
        cluster.host.share.mkdir(parents=True)
        disk = cluster.host.share / "containerd.ext4"
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(disk.unlink, missing_ok=True)
            _write_image_store(disk, runtime)
            plane = cleanup.enter_context(ControlPlane(folder, workloads=True))
            cleanup.enter_context(cluster.host)
            cleanup.callback(cluster._print_logs)
            cluster._join(plane, runtime)
            yield cluster

    def on_node(self, *argv, **options):
        done = self.host.run(argv, timeout_s=self.patience_seconds, **options)
        assert done.returncode == 0, f"{argv} failed:\n{done.stdout}{done.stderr}"
        return done.stdout

    def resolve(self, service, namespace):
        """In place of the cluster's DNS."""
        address = self.kubectl("get", "service", service, "-n", namespace, "-o=jsonpath={.spec.clusterIP}")
        self.on_node("sh", "-c", 'echo "$0" >>/etc/hosts', f"{address} {service}.{namespace}.svc")

    def python_on_node(self, *arguments):
        """A process that has the admin's rights."""
        inside = ["env", f"KUBECONFIG={self._kubeconfig_inside}", sys.executable, *arguments]
        argv = [sys.executable, "-m", "brink.dev.lab", self.host.dir, *inside]
        return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)

    def _join(self, plane, runtime):
        share = self.host.share
        self._kubeconfig_inside = plane.admin_kubeconfig(LOOPBACK_FROM_LAB).rename(share / "kubeconfig")
        (share / "kubelet.json").write_text(json.dumps(_KUBELET))
        (share / "cni").mkdir()
        (share / "cni/pods.conflist").write_text(json.dumps(_NETWORK))
        (share / "containerd.toml").write_text(
            _CONTAINERD.format(pause=PAUSE, plugins=runtime / "usr/lib/cni", networks=share / "cni")
        )
        self.kubectl("create", "-f", "-", stdin=json.dumps(_api_server_endpoint(plane.port)))
        folders = (runtime / "usr/bin", runtime / "usr/sbin", kubernetes())
        path = ":".join((*map(str, folders), self.on_node("printenv", "PATH").strip()))
        env = {"PATH": path, "KUBECONFIG": str(self._kubeconfig_inside)}
        env |= {"PAUSE": PAUSE, "SERVICE_RANGE": str(SERVICE_RANGE)}
        self.on_node(Path(__file__).with_name("node.sh"), env=env)
        self.eventually(lambda: self.kubectl("get", "nodes", "-o", "name"))
        self.wait(f"node/{NAME}", "Ready")

    def _print_logs(self):
        print(self.kubectl("get", "pods,events", "--all-namespaces"))
        print(self.host.run(["sh", "-c", "tail -n 25 /var/log/*.log /var/log/pods/*/*/*.log"]).stdout)


def _api_server_endpoint(port):
    """The API server would publish its own, if that were not a loopback address."""
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "from-lab", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [LOOPBACK_FROM_LAB]}],
        "ports": [{"name": "https", "port": port}],
    }


def _container_runtime():
    """Unpacked, since installing containerd would start it as a service."""

    def fill(folder):
        unpack_packages(folder, "containerd", "runc", "containernetworking-plugins")

    return cache.entry("container-runtime", "downloading containerd, runc and CNI plugins with apt", fill)


def _write_image_store(disk, runtime):
    """containerd's folder as a disk, with the images unpacked. Under emulation that would take minutes."""
    assert os.geteuid() == 0, "Unpacking images takes root. Run this test with sudo."
    with tempfile.TemporaryDirectory() as scratch, Images.built() as images:
        root, socket, config, archive = (Path(scratch, name) for name in ("root", "socket", "toml", "tar"))
        config.write_text(_UNPACKING_ONLY)
        argv = [runtime / "usr/bin/containerd", "--log-level=error", f"--config={config}", f"--root={root}"]
        with subprocess.Popen([*argv, f"--state={scratch}/state", f"--address={socket}"]) as containerd:
            try:
                eventually(socket.exists)
                for image in (PAUSE, OPERATOR, AGENT):
                    images.save(image, archive)
                    store = runtime / "usr/bin/ctr", "-a", socket, "-n", "k8s.io", "images"
                    run(*store, "import", archive)
                    run(*store, "tag", image, f"{image.rpartition(':')[0]}:{NEXT_TAG}")
                    archive.unlink()
            finally:
                containerd.terminate()
        run(fetch(programs.MKFS_EXT4), "-q", "-O", "^has_journal", "-d", root, disk, "8G")
