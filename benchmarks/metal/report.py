"""The samples as a page of Markdown."""

import math
from statistics import mean, median

TARGET = 0.1
EMULATED = (
    "**Emulated.** This host is QEMU emulating a CPU. No time here says anything about hardware: compare only "
    "the ratios."
)


def figure(value):
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def heading(host, offer, sandbox):
    return [
        f"# Firecracker on {'an emulated host' if host.emulated else host.cpu_model}",
        *([EMULATED] if host.emulated else []),
        f"{host.cpu_model}, {host.logical_cpus} CPUs, Linux {host.kernel}. Firecracker {offer.version}, guest kernel "
        f"{offer.guest_kernel}. Guests: {sandbox.shape}, the base image.",
    ]


def of_guests(host, samples, effort):
    label = " (emulated)" if host.emulated else ""
    times = {
        "Cold boot to first command": samples.cold_boot_ms,
        "First guest: boot, snapshot and restore": samples.template_ms,
        "Restore to first command": samples.restore_ms,
        "Fork of 1, to its first command": samples.fork_one_ms,
        f"Fork of {effort.copies}, to the last one's first command": samples.fork_group_ms,
        "The original's pause in a fork": samples.pause_ms,
        "A command that does nothing": samples.command_ms,
    }
    rows = [f"| Time in ms{label} | Median | Least | Most | Samples |", "|---|--:|--:|--:|--:|"]
    for name, ms in times.items():
        rows.append(f"| {name} | {' | '.join(figure(of(ms)) for of in (median, min, max))} | {len(ms)} |")
    ratio = median(samples.restore_ms) / median(samples.cold_boot_ms)
    p99_ms = sorted(samples.command_ms)[math.ceil(0.99 * len(samples.command_ms)) - 1]
    return [
        "\n".join(rows),
        f"A restore takes {ratio:.2f} of a cold boot's time{label}. The target of {TARGET} is "
        f"{'met' if ratio <= TARGET else 'missed'}. A command's p99 is {figure(p99_ms)} ms{label}.",
        f"| Memory per idle guest{label} | PSS in MiB |\n|---|--:|\n"
        f"| Booted | {figure(mean(samples.booted_pss_mib))} |\n"
        f"| Restored, one of {effort.copies} | {figure(mean(samples.restored_pss_mib))} |",
        f"A restored guest has {figure(mean(samples.restored_private_mib))} MiB of its own, and takes "
        f"{figure(median(samples.restore_faults))} page faults up to its first command. In a fork's pause its VMM "
        f"writes {figure(median(samples.pause_kib))} KiB.",
    ]


def of_sweep(host, text):
    return [
        f"## The density curve{' (emulated)' if host.emulated else ''}",
        f"```\n{text.strip()}\n```",
        "The charts are in [density.html](density.html).",
    ]
