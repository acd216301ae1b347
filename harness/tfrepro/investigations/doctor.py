"""Examine the machine and an environment, by trying things rather than by reading settings."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence

from tfrepro import devices, environments, runner
from tfrepro.environments import interpreter
from tfrepro.investigations import proof
from tfrepro.model import (
    TENSORFLOW_DISTRIBUTIONS,
    Backend,
    Build,
    CannotRunError,
    Device,
    DoctorNote,
    Environment,
    Evidence,
    Isolation,
    Kind,
    Record,
    Result,
    gpu_stack,
    unprotected,
)

_RIGHT_BUILD = {
    Backend.CUDA: "Install tensorflow[and-cuda], or let tfrepro build it with --env VERSION.",
    Backend.ROCM: "Use tensorflow-rocm for your ROCm release, as in AMD's rocm/tensorflow image.",
}


def examine(
    choices: Sequence[devices.DeviceChoice],
    spec: environments.Spec,
    extra: tuple[str, ...],
    listener: runner.Listener,
    prove: bool = False,
) -> Iterator[DoctorNote]:
    inventory = devices.discover()
    yield from _devices(inventory, choices)
    yield _isolation(runner.probe_isolation(inventory.devices[0]))
    wanted = [d for d in inventory.devices if not choices or any(_matches(r, d) for r in choices)]
    to_prove = (wanted if choices else wanted[1:] or wanted) if prove else []
    if prove and not choices and not wanted[1:]:
        yield DoctorNote(
            "gpu", "problem", "there is none to prove", "To prove the CPU alone, add --device cpu."
        )
    described: set[str] = set()
    for device in wanted or inventory.devices[:1]:
        needs = environments.Needs(
            ("tensorflow",), extra=extra, backend=device.backend, architecture=device.architecture
        )
        try:
            environment = environments.provide(spec, needs, listener.notice)
        except environments.BuildError as error:
            yield DoctorNote(f"{spec.label} for {device.backend}", "problem", str(error))
            if device in to_prove:
                own = interpreter.describe(sys.executable, "tfrepro's own")
                yield from proof.prove(own, device, listener, {})
            continue
        if environment.python not in described:
            yield from _environment(environment, inventory.devices[0])
        described.add(environment.python)
        records = runner.probe(environment, device) if environment.tensorflow else {}
        yield from _trials(environment, device, records)
        if device in to_prove:
            yield from proof.prove(environment, device, listener, records)


def _isolation(isolation: Isolation) -> DoctorNote:
    if isolation is Isolation.OVERLAY:
        return DoctorNote("files", "ok", "each attempt gets overlays of its own")
    if isolation is Isolation.LANDLOCK:
        return DoctorNote(
            "files", "ok", "each attempt gets a private copy, and Landlock refuses other writes"
        )
    advice = "shrink, triage and bundle need --unconfined here."
    return DoctorNote("files", "warning", unprotected(isolation), advice)


def _matches(choice: devices.DeviceChoice, device: Device) -> bool:
    return choice.backend is device.backend and choice.index in (None, device.index)


def _devices(inventory: devices.Inventory, choices: Sequence[devices.DeviceChoice]) -> Iterator[DoctorNote]:
    host = devices.describe_host()
    yield DoctorNote(
        "cpu", "ok", f"{host.cpu}, {host.cores} cores, {host.memory_mib:,} MiB, {host.system} {host.release}"
    )
    for gpu in inventory.devices[1:]:
        memory = gpu.memory_mib and f"{gpu.memory_mib:,} MiB"
        facts = (gpu.name, gpu.architecture, memory, gpu.driver and f"driver {gpu.driver}", gpu.bus_id)
        yield DoctorNote(gpu.label, "ok", ", ".join(str(fact) for fact in facts if fact))
        yield from _telemetry(gpu)
    for backend, absence in inventory.absent.items():
        needed = absence.broken or any(choice.backend is backend for choice in choices)
        yield DoctorNote(backend, "problem" if needed else "absent", absence.reason, absence.advice * needed)
    for choice, absence in inventory.unusable.items():
        yield DoctorNote(str(choice), "problem", absence.reason, absence.advice)
    for choice in choices:
        if choice.backend not in inventory.absent and choice not in inventory.unusable:
            try:
                inventory.select(choice)
            except CannotRunError as error:
                yield DoctorNote(str(choice), "problem", str(error))


def _telemetry(gpu: Device) -> Iterator[DoctorNote]:
    sample = devices.snapshot(gpu)
    if sample is None or sample.lost:
        advice = "Look in dmesg for a GPU fault; the host may need a reboot."
        yield DoctorNote(gpu.label, "problem", "the driver gives no readings of this GPU", advice)
    elif sample.utilisation is None:
        advice = "A long kernel can look blocked here: raise --stall above your longest step."
        yield DoctorNote(gpu.label, "warning", "the driver does not report utilisation", advice)
    elif sample.process_mib:
        advice = "Their work disturbs timings, and can make a blocked workload look busy."
        yield DoctorNote(
            gpu.label, "warning", f"{len(sample.process_mib)} other process(es) are using it", advice
        )


def _environment(environment: Environment, cpu: Device) -> Iterator[DoctorNote]:
    yield DoctorNote("python", "ok", f"{environment.python_version} at {environment.python}")
    yield from (DoctorNote(environment.label, "warning", note) for note in environment.notes)
    builds = [name for name in TENSORFLOW_DISTRIBUTIONS if name in environment.packages]
    if not builds:
        advice = "Install it there, or leave out --env and tfrepro builds an environment."
        yield DoctorNote("tensorflow", "problem", "it is not installed", advice)
    elif "tensorflow" in builds and any("rocm" in name for name in builds):
        advice = "Uninstall both, then install the ROCm build alone."
        yield DoctorNote(
            "tensorflow", "problem", "the stock wheel and a ROCm one have overwritten each other", advice
        )
    refusal = runner.probe_stacks(environment, cpu)
    if refusal is None:
        yield DoctorNote("stacks", "ok", "pystack reads Python and native stacks")
    else:
        advice = (
            "Hangs will show Python stacks only. Allow ptrace: --cap-add=SYS_PTRACE in Docker, "
            "or kernel.yama.ptrace_scope of 1 or less."
        )
        yield DoctorNote("stacks", "warning", refusal, advice)


def _trials(environment: Environment, device: Device, records: Mapping[str, Record]) -> Iterator[DoctorNote]:
    """Yield a note on TensorFlow itself, and then one for each library that does not work."""
    name = next((name for name in TENSORFLOW_DISTRIBUTIONS if name in environment.packages), "")
    for part, record in records.items():
        result, evidence = record.result, record.evidence or Evidence(0)
        basic = part == runner.BASIC
        subject = f"{'tensorflow' if basic else runner.PARTS[part]} on {device.label}"
        if complaint := runner.complaint(result):
            text = (
                f"{name} {environment.tensorflow}{'' if evidence.build else ' does not import'}: {complaint}"
            )
            advice = _advice(result, evidence.build, device, name)
            yield DoctorNote(subject, "problem", text if basic else complaint, advice, evidence.log_tail)
        elif not record.ok:
            advice = "It may be compiling kernels for a GPU newer than the build." * (not record.skipped)
            yield DoctorNote(subject, "warning", result.summary, advice)
        elif basic and evidence.build:
            passed = ", ".join(runner.PARTS[each] for each in records if records[each].ok)
            yield DoctorNote(
                subject, "ok", f"{_describe(evidence.build, environment, device)}; passed {passed}"
            )


def _describe(build: Build, environment: Environment, device: Device) -> str:
    kind = "ROCm" if build.rocm else "CUDA" if build.cuda else "CPU-only"
    parts = [build.version, f"{kind} build", *(gpu_stack(environment, build) if device.is_gpu else ())]
    return ", ".join(parts + [f"Keras {environment.keras}"] * bool(environment.keras))


def _advice(result: Result, build: Build | None, device: Device, distribution: str) -> str:
    right_build = build is None or (build.cuda if device.backend is Backend.CUDA else build.rocm)
    if device.is_gpu and not right_build:
        return _RIGHT_BUILD[device.backend]
    finding = result.finding(Kind.GPU_SETUP) or next(iter(result.findings), None)
    if finding and finding.kind is Kind.GPU_SETUP and build is None and "rocm" in distribution:
        return (
            "A ROCm build cannot even be imported without ROCm. Install the ROCm release that it was made "
            "for, or use AMD's rocm/tensorflow image; for the CPU alone, use the stock wheel."
        )
    if finding:
        return re.sub(r"^Run `tfrepro doctor`, and (.)", lambda match: match[1].upper(), finding.next_step)
    return _RIGHT_BUILD.get(device.backend, "Reinstall it, or let tfrepro build it with --env VERSION.")
