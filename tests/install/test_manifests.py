"""kustomize, Helm and `brink install` give the same objects, and the examples build."""

import argparse
import json
import os

import pytest
import yaml

from brink.install import flags
from brink.install.manifests import title
from hack import chart, reference
from tests.support.command import brink  # noqa: F401
from tests.support.delivery import CHART, CHECKOUT, GITOPS, MANIFESTS, documents, kustomize, run

pytestmark = pytest.mark.slow

IMAGES = ["--image-prefix=registry.example:5000/team", "--tag=1.10"]
IMAGE_VALUES = {"image": {"prefix": "registry.example:5000/team", "tag": "1.10"}}
TOLERATIONS = [{"key": "rl", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3000000}]
URL = 'https://brink.example/$(NAMESPACE)"{{.}}#'
EVERY_FLAG = [
    *IMAGES,
    *(f"--gateway-url={URL}", f"--tolerations={json.dumps(TOLERATIONS)}"),
    *("--agent-priority-class=high", "--holder-priority-class=123"),
    *("--image-pull-secret=true", "--image-pull-secret=b", "--registry-secret=tasks"),
    *("--allow-process", "--allow-offline-siblings", "--state-dir=/mnt/nvme/brink"),
    *("--gateway-name=a.example", "--gateway-name=fd00::1", "--gateway-service-type=LoadBalancer"),
    "--gateway-service-annotation=example.com/tags=a=b: c",
    "--gateway-replicas=5",
    *("--registry-proxy=http://proxy.example:3128", "--registry-no-proxy=10.0.0.0/8"),
    *("--allow-egress", "--egress-open=10.1.0.0/16", "--egress-closed=0.0.0.0/0", "--egress-dns=10.0.0.2"),
    *("--reserve-cores=0", "--reserve-memory=1.5Gi", "--max-density=4", "--max-disk=1Ti"),
    *("--reserve-disk=50Gi", "--registry-secret-for=training", "--build-registry=mirror.example/built"),
    *("--image-cache=9Gi", "--max-image-size=2Gi", "--insecure-registry=mirror.example:5000"),
    *("--registry-mirror=a.example=mirror.example/a", "--registry-mirror=b.example=mirror.example/b"),
]
EVERY_VALUE = IMAGE_VALUES | {
    "gatewayUrl": URL,
    "gatewayNames": ["a.example", "fd00::1"],
    "gatewayService": {"type": "LoadBalancer", "annotations": {"example.com/tags": "a=b: c"}},
    "gatewayReplicas": 5,
    "stateDir": "/mnt/nvme/brink",
    "tolerations": TOLERATIONS,
    "agentPriorityClass": "high",
    "holderPriorityClass": "123",
    "imagePullSecrets": ["true", "b"],
    "registrySecret": "tasks",
    "host": {"allowProcess": True, "allowOfflineSiblings": True}
    | {"registryProxy": "http://proxy.example:3128", "registryNoProxy": ["10.0.0.0/8"]}
    | {"allowEgress": True, "egressOpen": ["10.1.0.0/16"]}
    | {"egressClosed": ["0.0.0.0/0"], "egressDns": ["10.0.0.2"]}
    | {"reserveCores": 0, "reserveMemory": "1.5Gi", "maxDensity": 4, "maxDisk": "1Ti"}
    | {"reserveDisk": "50Gi", "registrySecretFor": ["training"], "buildRegistry": "mirror.example/built"}
    | {"imageCache": "9Gi", "maxImageSize": "2Gi", "insecureRegistry": ["mirror.example:5000"]}
    | {"registryMirror": ["a.example=mirror.example/a", "b.example=mirror.example/b"]},
}


def by_title(objects):
    titled = {title(body): body for body in objects}
    assert len(titled) == len(objects)
    return titled


def helm(folder, values, *arguments, check=True):
    (folder / "values.json").write_text(json.dumps(values))
    return run("helm", "template", "brink", CHART, "-f", folder / "values.json", *arguments, check=check)


def parse(words):
    parser = argparse.ArgumentParser(add_help=False)
    flags.add_settings(parser)
    return parser.parse_known_args([*IMAGES, *words])


def take_flags(objects):
    """Their order and the spelling of numbers and JSON may differ, so they are compared as the operator reads them."""
    (container,) = objects["Deployment/brink-operator"]["spec"]["template"]["spec"]["containers"]
    return parse(container.pop("args"))


def test_what_is_generated_is_up_to_date():
    on_disk = [CHART / "Chart.yaml", *(CHART / chart.GENERATED).iterdir()]
    assert {str(path.relative_to(CHART)): path.read_text() for path in on_disk} == chart.files(), "make crds"
    assert (CHECKOUT / "docs/reference.md").read_text() == reference.text(), "make crds"


@pytest.mark.parametrize("folder", [".", "examples/gitops/production"])
def test_no_delivery_tool_prunes_what_holds_results(folder):
    holders = [
        body
        for body in kustomize(MANIFESTS / folder)
        if body["kind"] in ("Namespace", "CustomResourceDefinition", "DensitySweep")
    ]
    assert "Namespace" in [body["kind"] for body in holders]
    for body in holders:
        assert body["metadata"]["annotations"] == {
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "helm.sh/resource-policy": "keep",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        }


def test_kustomize_helm_and_brink_install_give_the_same_objects(brink, tmp_path):  # noqa: F811
    images = [
        {"name": name, "newName": f"registry.example:5000/team/{name}", "newTag": "1.10"}
        for name in ("brink-operator", "brink-agent")
    ]
    overlay = {"resources": [os.path.relpath(MANIFESTS, tmp_path)], "images": images}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    expected = by_title(kustomize(tmp_path))
    assert by_title(documents(brink("install", *IMAGES, "--dry-run").stdout)) == expected
    assert by_title(documents(helm(tmp_path, IMAGE_VALUES).stdout)) == expected
    del expected["Namespace/brink-system"]
    assert by_title(documents(helm(tmp_path, IMAGE_VALUES, "--namespace=brink-system").stdout)) == expected


def test_each_flag_is_a_value_of_the_chart_with_the_same_effect(brink, tmp_path):  # noqa: F811
    given, defaults = vars(parse(EVERY_FLAG)[0]), vars(parse([])[0])
    assert {name for name in given if given[name] == defaults[name]} == {"image_prefix", "tag"}

    installed = by_title(brink.json("install", *EVERY_FLAG, "--dry-run")["items"])
    charted = by_title(documents(helm(tmp_path, EVERY_VALUE).stdout))
    passed_on = take_flags(installed)
    of_service = {
        name: defaults[name] for name in given if name.startswith(("gateway_service", "gateway_replicas"))
    }
    assert vars(passed_on[0]) == given | of_service | {"gateway_url": URL.replace("$", "$$")}
    assert installed["Service/brink-gateway"]["spec"]["type"] == "LoadBalancer"
    assert installed["Deployment/brink-gateway"]["spec"]["replicas"] == 5
    assert take_flags(charted) == passed_on
    assert charted == installed
    for name in ("Deployment/brink-operator", "Deployment/brink-gateway"):
        assert installed[name]["spec"]["template"]["spec"]["imagePullSecrets"] == [
            {"name": "true"},
            {"name": "b"},
        ]


def test_tolerating_nothing_is_not_the_default_of_tolerating_everything(tmp_path):
    charted = by_title(documents(helm(tmp_path, IMAGE_VALUES | {"tolerations": []}).stdout))
    assert take_flags(charted)[0].tolerations == []


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({}, "No image of brink is published"),
        ({"image": {"prefix": "registry.example"}}, "image.tag"),
        ({"image": {"prefix": "https://registry.example", "tag": "1"}}, "/image/prefix"),
        (IMAGE_VALUES | {"gatewayURL": "https://brink.example"}, "gatewayURL"),
        (IMAGE_VALUES | {"host": {"maxDisk": "100"}}, "/host/maxDisk"),
    ],
)
def test_the_chart_refuses_bad_values(tmp_path, values, complaint):
    done = helm(tmp_path, values, check=False)
    assert done.returncode
    assert complaint in done.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "--image-prefix, --tag"),
        ([*IMAGES, "--image-prefix=https://registry.example"], "not a registry and a path"),
        ([*IMAGES, "--tag=a:b"], "not a tag"),
        ([*IMAGES, "--gateway-url=http://brink.example"], "not an https URL"),
        ([*IMAGES, "--gateway-url=https://brink.example:port"], "not an https URL"),
        ([*IMAGES, "--state-dir=/var/../etc"], "not a folder of brink's own"),
        ([*IMAGES, "--max-density=high"], "not a density"),
        ([*IMAGES, "--timeout=5m"], "not a number of seconds"),
    ],
)
def test_brink_install_refuses_bad_flags(brink, capsys, words, complaint):  # noqa: F811
    with pytest.raises(SystemExit, match="2"):
        brink("install", "--dry-run", *words)
    assert complaint in capsys.readouterr().err


def test_each_overlay_gives_its_class_a_pool_that_lists_its_own_sweep():
    built = by_title(kustomize(GITOPS / "production"))
    for name in ("m8g", "m8i"):
        pool, sweep = (built[f"{kind}/verify-{name}"]["spec"] for kind in ("SandboxPool", "DensitySweep"))
        assert pool["density"]["sweeps"] == [f"verify-{name}"]
        assert pool["sandbox"] == sweep["sandbox"]
        selector = {"node.kubernetes.io/instance-type": f"{name}.metal-48xl"}
        assert pool["nodeSelector"] == sweep["nodeSelector"] == selector


def test_flux_and_argo_cd_deliver_the_same_folders_and_they_build():
    flux = [body["spec"]["path"] for body in documents((GITOPS / "flux.yaml").read_text())[1:]]
    argo = [body["spec"]["source"]["path"] for body in documents((GITOPS / "argocd.yaml").read_text())]
    assert [CHECKOUT / path for path in flux] == [CHECKOUT / path for path in argo]
    installed, pools = (by_title(kustomize(CHECKOUT / path)) for path in flux)
    assert take_flags(installed)[0].agent_priority_class == "system-node-critical"
    assert "registry.example/team/brink-agent:0.1.0" in json.dumps(installed["Deployment/brink-operator"])
    assert "SandboxPool/verify-m8i" in pools
