import argparse
import asyncio
import signal
import tempfile
from pathlib import Path

from benchmarks.service import burst, crowd, e2b, fleet, images, latency, leases, outputs
from benchmarks.service.stage import Stage
from brink.cli.output import progress, table
from brink.topology.machine import this_machine
from tests.support.registry import running_registry

PARTS = {
    "latency": latency.measure,
    "e2b": e2b.measure,
    "outputs": outputs.measure,
    "burst": burst.measure,
    "crowd": crowd.measure,
    "leases": leases.measure,
    "images": images.measure,
    "fleet": fleet.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the cluster is taken down.
    host = this_machine().host
    print(f"{host.cpu_model}, {host.logical_cpus} CPUs, Linux {host.kernel}")
    with (
        tempfile.TemporaryDirectory(prefix="brink-bench-") as folder,
        running_registry() as registry,
        Stage(Path(folder), registry=registry) as stage,
    ):
        for name in names:
            progress(f"Measuring {name}")
            rows = asyncio.run(PARTS[name](stage))
            print(
                f"\n{table((name.upper(), 'MEASURED', 'RATIO', 'TARGET'), rows, left=(0, 1, 2, 3))}",
                flush=True,
            )


main()
