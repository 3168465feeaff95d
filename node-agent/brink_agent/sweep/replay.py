"""Chooses the episodes of a recording that a sweep runs, and leaves out those that do not replay."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from brink.density.scheduling.sizes import SizeMix
from brink.errors import BadInput
from brink.recording.choice import choose
from brink.recording.episode import Episode
from brink.recording.file import Recording
from brink.resources.host import Host
from brink.resources.sandbox import MAX_VCPUS, Sandbox, SandboxSize
from brink.resources.sweep import DensitySweepSpec, LeftOut, Replayed
from brink.resources.workload import RECORDING_IN_IMAGE, Replay
from brink_agent.errors import LaunchFailed, failure
from brink_agent.images import rooted
from brink_agent.images.images import NamespaceImages
from brink_agent.sweep.driver.rollout import RolloutFailed, Task
from brink_agent.sweep.measure.profiler import TaskProfiler
from brink_agent.sweep.workload.episodes import task_of
from brink_agent.sweep.workload.fidelity import deviation, lost_heavy_work, withholds_env
from brink_agent.sweep.workload.tasks import CompiledWorkload, GuestSpec, setup_of
from brink_agent.tasks import together

_MAX_CHOSEN_BYTES = 512 << 20
_LONGEST_CAUSE = 700
_ANY_SIZE = SandboxSize(vcpus=MAX_VCPUS, memory="1Ti", disk="1Ti")


def _sandbox_of(episode: Episode, sweeps: Sandbox, host: Host) -> Sandbox:
    """Returns the sandbox that the episode's lease had. Raises BadInput if the node cannot run that."""
    sandbox = episode.but(network=None).applied_to(sweeps, host.allowance.egress)
    with contextlib.suppress(BadInput):  # No episode reaches more than the sweep's network allows.
        sandbox = episode.applied_to(sandbox, host.allowance.egress)
    if objection := host.objection(sandbox):
        raise BadInput(f"its sandbox does not fit the node. {objection.message}")
    return sandbox.but(image=episode.image)


class ChosenEpisodes:
    """The episodes that a sweep runs. `replayed` lists them for the provenance, with those that were left out."""

    def __init__(
        self,
        spec: DensitySweepSpec,
        host: Host,
        replayed: Replayed,
        episodes: dict[int, Episode],
        final: bool,
    ) -> None:
        """If `final`, samples already name their tasks by index, so none may be left out any more."""
        self._runtime = spec.sandbox.runtime
        self._episodes = episodes
        self._final = final
        self._images = list(dict.fromkeys(episode.image for episode in episodes.values()))
        self.replayed = replayed.but(images=[image or "" for image in self._images])
        self._tasks: dict[int, Task] = {}
        self._sandboxes: list[Sandbox] = []
        resized = any(episode.vcpus or episode.memory or episode.disk for episode in episodes.values())
        sweeps = spec.sandbox.but(allowed_size=_ANY_SIZE) if resized else spec.sandbox
        self._weights = dict(zip(replayed.lines, replayed.weights or [1] * len(episodes), strict=True))
        for line, weight in self._weights.items():
            try:
                if (sandbox := _sandbox_of(episodes[line], sweeps, host)) not in self._sandboxes:
                    self._sandboxes.append(sandbox)
                task = task_of(episodes[line], self._sandboxes.index(sandbox))
            except BadInput as error:
                self._leave_out(line, error)
            else:
                turns = setup_of(spec.workload) + task.turns
                self._tasks[line] = replace(
                    task, turns=turns, weight=weight, name=f"the episode of line {line}"
                )
        if (vcpus := {each.vcpus for each in self._sandboxes}) - {spec.sandbox.vcpus}:
            self.replayed = self.replayed.but(most_vcpus=max(vcpus))

    @property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(self._tasks[line] for line in self.replayed.lines)

    @property
    def sizes(self) -> SizeMix | None:
        """It is None if no episode is left."""
        tasks = self.tasks
        sandboxes = [self._sandboxes[task.image] for task in tasks]
        return SizeMix(sandboxes, [task.weight for task in tasks]) if tasks else None

    def workload(self, spec: DensitySweepSpec) -> CompiledWorkload:
        """Compiles the episodes. One that names no image runs in that of `spec`, which has been resolved."""
        sandboxes = (each.but(image=each.image or spec.sandbox.image) for each in self._sandboxes)
        return CompiledWorkload(tuple(GuestSpec(sandbox, Task(())) for sandbox in sandboxes), self.tasks)

    async def hold_images(self, images: NamespaceImages, holds: contextlib.AsyncExitStack) -> None:
        """Fetches the episodes' images and keeps them in the cache. Episodes whose image fails are left out."""

        async def hold(image: str) -> None:
            try:
                await holds.enter_async_context(images.using(image, self._runtime))
            except LaunchFailed as error:
                if self._final or len(self._images) == 1:
                    raise
                for line, episode in self._episodes.items():
                    if episode.image == image:
                        self._leave_out(line, error)

        await together(hold(image) for image in self._images if image)

    def drop_unfaithful(self, profiler: TaskProfiler) -> None:
        """Leaves out the episodes that did not go as recorded, here and in the profiler, and notes why."""
        if self._final:
            return
        lines = {task.name: line for line, task in self._tasks.items()}
        for number, task in enumerate(profiler.tasks):
            line, error = lines[task.name], profiler.errors.pop(number, None)
            profile, episode = profiler.profiles.get(number), self._episodes[line]
            if profile and (cause := deviation(episode, task, profile.turn_seconds, profile.exit_codes)):
                error = RolloutFailed(cause)
                del profiler.profiles[number]
            if error:
                self._leave_out(line, error)

    def check_what_is_left(self) -> None:
        """Raises LaunchFailed unless the episodes that are left can stand for the recording."""
        cure = "Give the sweep the pool's sandbox, with its setup, or record again."
        if not self.tasks:
            first = self.replayed.left_out[0]
            raise failure(
                "WorkloadFailed",
                f"No chosen episode goes as it was recorded. The first is that of line {first.line}:"
                f" {first.cause}. {cure}",
            )
        work = {line: episode.work for line, episode in self._episodes.items()}
        if lost_heavy_work(work, self._weights, self.replayed.lines):
            heaviest = max(self.replayed.left_out, key=lambda each: work.get(each.line, 0))
            raise failure(
                "HeavyEpisodesLost",
                f"{len(self.replayed.left_out)} of {len(work)} episodes were left out, and the rest are too light to"
                f" stand for them. The heaviest is that of line {heaviest.line}: {heaviest.cause}. {cure}",
            )

    def _leave_out(self, line: int, error: Exception) -> None:
        replayed = self.replayed
        if line not in replayed.lines:
            return
        cause = str(error).removeprefix(f"in the episode of line {line}, ").rstrip(".")[:_LONGEST_CAUSE]
        if isinstance(error, RolloutFailed) and withholds_env(self._episodes[line]):
            cause += "; it was recorded without the values of its variables, which --env would keep"
        place = replayed.lines.index(line)
        self.replayed = replayed.but(
            lines=replayed.lines[:place] + replayed.lines[place + 1 :],
            weights=replayed.weights[:place] + replayed.weights[place + 1 :],
            left_out=[*replayed.left_out, LeftOut(line=line, cause=cause)],
        )


async def choose_episodes(
    images: NamespaceImages,
    spec: DensitySweepSpec,
    host: Host,
    local: Recording | None,
    earlier: Replayed | None,
) -> ChosenEpisodes | None:
    """Reads the recording and chooses its episodes. Returns None unless the workload is a replay.

    A run that goes on keeps its `earlier` episodes. No path in a spec is ever opened here: only `brink sweep` has a
    `local` recording. Raises LaunchFailed if the recording cannot be used.
    """
    if not (replay := spec.workload.replay):
        return None

    def pick(recording: Recording) -> ChosenEpisodes:
        chosen = choose(recording.entries, replay.episodes, replay.seed)
        replayed = earlier or Replayed(
            digest=recording.digest,
            recorded=len(recording.entries),
            truncated=recording.truncated,
            lines=[entry.line for entry in chosen],
            weights=list(chosen.values()),
        )
        entries = [entry for entry in recording.entries if entry.line in replayed.lines]
        if sum(entry.size_bytes for entry in entries) > _MAX_CHOSEN_BYTES:
            raise BadInput(
                f"its chosen episodes take over {_MAX_CHOSEN_BYTES >> 20} MiB. Lower replay.episodes."
            )
        return ChosenEpisodes(
            spec, host, replayed, {each.line: recording.episode(each) for each in entries}, bool(earlier)
        )

    try:
        if local:
            return await asyncio.to_thread(pick, local)
        async with _unpacked(images, replay) as path:
            name = f"{RECORDING_IN_IMAGE} of {replay.image}"
            return await asyncio.to_thread(lambda: pick(Recording.read(path, name)))
    except BadInput as error:
        raise failure("RecordingInvalid", f"The recording cannot be used: {error}") from None


@contextlib.asynccontextmanager
async def _unpacked(images: NamespaceImages, replay: Replay) -> AsyncIterator[Path]:
    if not replay.image:
        raise BadInput("only brink sweep takes replay.file. Push the recording as an image.")
    async with images.unpacked(replay.image) as root:
        path = rooted.resolve(root, RECORDING_IN_IMAGE)
        if not (path and path.is_file()):
            raise BadInput(
                f"{replay.image} has no file {RECORDING_IN_IMAGE}. Copy the recording to that path."
            )
        yield path
