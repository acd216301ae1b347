"""Examine the machine and an environment, by trying things rather than by reading settings."""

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
    Diagnosis,
    DoctorNote,
    Environment,
    Evidence,
    Isolation,
    Kind,
    Record,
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
    """Yield a note on each thing as it is tried. With `prove`, a workload also hangs on each device."""
    inventory = devices.discover()
    cpu, *gpus = inventory.devices
    yield from _devices(inventory, choices)
    yield _isolation(runner.probe_isolation(cpu))
    if choices:
        wanted = [device for device in inventory.devices if _is_chosen(device, choices)]
        provable = wanted
    else:
        wanted = [cpu, *gpus]
        provable = gpus if gpus else [cpu]
    if prove and not choices and not gpus:
        advice = "To prove the CPU alone, add --device cpu."
        yield DoctorNote("gpu", "problem", "there is none to prove", advice)

    described: set[str] = set()  # the interpreters
    for device in wanted or [cpu]:
        proves = prove and device in provable
        needs = environments.Needs(
            ("tensorflow",), extra=extra, backend=device.backend, architecture=device.architecture
        )
        try:
            environment = environments.provide(spec, needs, listener.notice)
        except environments.BuildError as error:
            yield DoctorNote(f"{spec.label} for {device.backend}", "problem", str(error))
            if proves:
                own = interpreter.describe(sys.executable, "tfrepro's own")
                yield from proof.prove(own, device, listener, {})
            continue
        if environment.python not in described:
            yield from _environment(environment, cpu)
            described.add(environment.python)
        records = runner.probe(environment, device) if environment.tensorflow else {}
        yield from _probes(environment, device, records)
        if proves:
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


def _is_chosen(device: Device, choices: Sequence[devices.DeviceChoice]) -> bool:
    return any(
        choice.backend is device.backend and choice.index in (None, device.index) for choice in choices
    )


def _devices(inventory: devices.Inventory, choices: Sequence[devices.DeviceChoice]) -> Iterator[DoctorNote]:
    """Yield notes on the devices that are there, and then on those that are not."""
    host = devices.describe_host()
    yield DoctorNote(
        "cpu", "ok", f"{host.cpu}, {host.cores} cores, {host.memory_mib:,} MiB, {host.system} {host.release}"
    )
    for gpu in inventory.devices[1:]:
        yield DoctorNote(gpu.label, "ok", _describe_gpu(gpu))
        yield from _telemetry(gpu)
    for backend, absence in inventory.absent.items():
        if absence.broken or any(choice.backend is backend for choice in choices):
            yield DoctorNote(backend, "problem", absence.reason, absence.advice)
        else:
            yield DoctorNote(backend, "absent", absence.reason)
    for choice, absence in inventory.unusable.items():
        yield DoctorNote(str(choice), "problem", absence.reason, absence.advice)
    for choice in choices:
        if choice.backend not in inventory.absent and choice not in inventory.unusable:
            try:
                inventory.select(choice)
            except CannotRunError as error:
                yield DoctorNote(str(choice), "problem", str(error))


def _describe_gpu(gpu: Device) -> str:
    memory = f"{gpu.memory_mib:,} MiB" if gpu.memory_mib else ""
    driver = f"driver {gpu.driver}" if gpu.driver else ""
    facts = (gpu.name, gpu.architecture, memory, driver, gpu.bus_id)
    return ", ".join(fact for fact in facts if fact)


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
    for note in environment.notes:
        yield DoctorNote(environment.label, "warning", note)
    builds = _installed_builds(environment)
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


def _installed_builds(environment: Environment) -> list[str]:
    return [name for name in TENSORFLOW_DISTRIBUTIONS if name in environment.packages]


def _probes(environment: Environment, device: Device, records: Mapping[str, Record]) -> Iterator[DoctorNote]:
    """Yield a note on TensorFlow itself, and then one for each library that does not work."""
    builds = _installed_builds(environment)
    distribution = builds[0] if builds else ""
    for part, record in records.items():
        result = record.result
        evidence = record.evidence or Evidence(0)
        is_basic = part == runner.BASIC
        name = "tensorflow" if is_basic else runner.PARTS[part]
        subject = f"{name} on {device.label}"
        if complaint := runner.complaint(result):
            if is_basic and evidence.build:
                complaint = f"{distribution} {environment.tensorflow}: {complaint}"
            elif is_basic:
                complaint = f"{distribution} {environment.tensorflow} does not import: {complaint}"
            advice = _advice(result, evidence.build, device, distribution)
            yield DoctorNote(subject, "problem", complaint, advice, evidence.log_tail)
        elif record.skipped:
            yield DoctorNote(subject, "warning", result.summary)
        elif not record.ok:
            advice = "It may be compiling kernels for a GPU newer than the build."
            yield DoctorNote(subject, "warning", result.summary, advice)
        elif is_basic and evidence.build:
            build = _describe_build(evidence.build, environment, device)
            passed = ", ".join(runner.PARTS[each] for each in records if records[each].ok)
            yield DoctorNote(subject, "ok", f"{build}; passed {passed}")


def _describe_build(build: Build, environment: Environment, device: Device) -> str:
    parts = [build.version]
    if build.rocm:
        parts.append("ROCm build")
    elif build.cuda:
        parts.append("CUDA build")
    else:
        parts.append("CPU-only build")
    if device.is_gpu:
        parts += gpu_stack(environment, build)
    if environment.keras:
        parts.append(f"Keras {environment.keras}")
    return ", ".join(parts)


def _advice(result: Diagnosis, build: Build | None, device: Device, distribution: str) -> str:
    """Say what to do about a probe that failed. `build` is None if TensorFlow did not import."""
    if build and device.is_gpu:
        is_made_for_it = build.cuda if device.backend is Backend.CUDA else build.rocm
        if not is_made_for_it:
            return _RIGHT_BUILD[device.backend]
    gpu_setup = result.finding(Kind.GPU_SETUP)
    if gpu_setup and build is None and "rocm" in distribution:
        return (
            "A ROCm build cannot even be imported without ROCm. Install the ROCm release that it was made "
            "for, or use AMD's rocm/tensorflow image; for the CPU alone, use the stock wheel."
        )
    if gpu_setup:
        return gpu_setup.next_step
    if result.findings:
        return result.findings[0].next_step
    return _RIGHT_BUILD.get(device.backend, "Reinstall it, or let tfrepro build it with --env VERSION.")
