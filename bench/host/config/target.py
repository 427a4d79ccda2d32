"""The keys of one target in the matrix."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from bench.host.config.documents import (
    ONE_OR_MANY,
    Duration,
    Misplaced,
    Section,
    Words,
    listed,
    matching,
    one_of,
)
from bench.host.config.kubernetes import Kubernetes
from bench.model.cases import DTYPE_SPELLINGS, DTYPES, MODES, PLATFORMS, SUITES
from bench.model.errors import unknown
from bench.model.job import MAX_DRAWS, MAX_RANKS
from bench.model.nodes import FABRICS, MAX_NODES
from bench.served.sources import catalogue
from bench.system.privacy import is_secret

_ARCHITECTURES = {
    "rocm": (r"gfx[0-9a-f]{3,4}", ("gfx90a", "gfx942", "gfx950")),
    "cuda": (r"sm_\d{2,3}", ("sm_80", "sm_89", "sm_90", "sm_100")),
    "neuron": (r"(inf|trn)\d", ("inf2", "trn1", "trn2")),
}


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser()).absolute()


def _profile_beside_the_file(option: str, info: ValidationInfo) -> str:
    profile = re.fullmatch(r"seccomp[=:](?!unconfined$|builtin$)(.+)", option)
    return f"seccomp={_beside_the_file(Path(profile[1]), info)}" if profile else option


def _model_beside_the_file(word: str, info: ValidationInfo) -> str:
    path = _beside_the_file(Path(word), info)
    return word.lower() if word.lower() in catalogue() else str(path) if path.exists() else word


def _count_or_list(value: Any, validate: Any) -> Any:
    try:
        devices = validate(value)
    except ValueError:
        raise ValueError(f"expected a count or a list of device numbers, found {value!r}") from None
    if isinstance(devices, list) and len(set(devices)) < len(devices):
        raise ValueError("a device is listed twice")
    return devices


Dtype = Annotated[str, *one_of("dtype", DTYPES, DTYPE_SPELLINGS)]
PlatformName = Annotated[str, *one_of("platform", PLATFORMS)]
FilePath = Annotated[Path, AfterValidator(_beside_the_file)]
Name = Annotated[str, matching(r"[A-Za-z0-9][\w.-]{0,62}", "a name of letters, digits, '_.-'")]
Model = Annotated[
    str, matching(r"[^\0\n]{1,4096}", "a name or a path"), AfterValidator(_model_beside_the_file)
]
ImageName = Annotated[str, matching(r"\w[\w.:/@+-]*", "an image reference")]
Size = Annotated[str, matching(r"[1-9]\d*[kmgKMG][bB]?", "a size such as 16g")]
EnvValue = Annotated[
    str,
    matching(r"[^\0]*", "free of NUL"),
    BeforeValidator(lambda value: "" if value is None else value),
    WithJsonSchema({"type": ["string", "number", "boolean", "null"]}),
]
Devices = Annotated[
    Annotated[int, Field(ge=1)] | Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)],
    WrapValidator(_count_or_list),
]


SecurityOption = Annotated[
    str,
    matching(r"[a-z][\w-]*([=:][^\0\n]+)?", "an option such as seccomp=unconfined"),
    AfterValidator(_profile_beside_the_file),
]
Names = Annotated[list[Name], BeforeValidator(listed), ONE_OR_MANY]
FilePaths = Annotated[list[FilePath], BeforeValidator(listed), ONE_OR_MANY]
SlurmValue = Annotated[
    str,
    matching(r"[^\0\r\n'\\]+", "one line without ' or \\"),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
SlurmTime = Annotated[
    str,
    matching(r"(\d+-)?\d+(:\d\d){0,2}", "a Slurm time such as 90 (minutes) or 1:30:00"),
    WithJsonSchema({"type": ["string", "integer"]}),
]


class Slurm(Section):
    """How a target is submitted."""

    partition: SlurmValue | None = None
    constraint: SlurmValue | None = None
    gres: SlurmValue | None = None
    time: SlurmTime = "4:00:00"
    options: dict[Annotated[str, matching(r"[a-z][a-z-]+", "an sbatch option")], SlurmValue] = {}
    """Any other long option of sbatch, without its dashes. `true` gives a bare flag."""
    srun_args: Words = []
    """Run under srun with these arguments, not in Docker. {harness} is a folder to mount."""

    @property
    def settings(self) -> dict[str, str | bool]:
        named = self.model_dump(exclude={"options", "srun_args"}, exclude_none=True)
        return named | {name: value == "true" or value for name, value in self.options.items()}

    @property
    def flags(self) -> list[str]:
        return [f"--{k}" if v is True else f"--{k}={v}" for k, v in self.settings.items()]


class External(Section):
    """Another test suite, run where the target's cases run."""

    command: Words
    """It must write JUnit XML to {junit}."""
    files: FilePaths = []
    """Files and folders that are copied into its working directory."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 3600

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any("{junit}" in word for word in self.command):
            raise Misplaced("command", "it must write to {junit}, as with --junitxml={junit}")
        if len({path.name for path in self.files}) < len(self.files):
            raise Misplaced("files", "two have the same name; list their folder instead")
        return self


class Settings(Section):
    """The keys of a target. Under `defaults`, they apply to every target."""

    platform: PlatformName | None = None
    arch: str = ""
    """The devices must be of this architecture, such as gfx942, sm_90 or trn1."""
    base: ImageName | None = None
    """The vendor's image."""
    python: FilePath | None = None
    """Run with this interpreter, without a container."""
    devices: Devices = 1
    """A count, or a list of the host's device numbers. With `nodes`, the count on each."""
    nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 1
    """Spread the ranks of each case over this many nodes of the cluster."""
    fabric: Annotated[str, *one_of("fabric", FABRICS)] | None = None
    """The kind of network device that must carry the data between nodes."""
    share_devices: bool = False
    """Let ranks share a GPU when there are too few."""
    world_sizes: list[Annotated[int, Field(ge=1, le=MAX_RANKS)]] = []
    dtypes: Annotated[list[Dtype], Field(min_length=1)] = list(DTYPES)
    suite: Annotated[
        list[Annotated[str, *one_of("suite", SUITES)]],
        BeforeValidator(listed),
        Field(min_length=1),
        PlainSerializer(",".join),
        ONE_OR_MANY,
    ] = ["smoke"]
    draws: Annotated[int, Field(ge=1, le=MAX_DRAWS)] | None = None
    """Of `explore`, for each op and provider."""
    budget: Duration | None = None
    """How long `explore` goes on drawing, such as 10m."""
    models: Annotated[list[Model], BeforeValidator(listed), ONE_OR_MANY] = []
    """For `models` and `perf`, only these: names in the catalogue, or paths of a config.json."""
    ops: Names = []
    """Only these ops."""
    modes: Annotated[list[Annotated[str, *one_of("mode", MODES)]], BeforeValidator(listed)] = []
    """Only these modes."""
    providers: Names = []
    """Only these providers and their variants, which are then required."""
    require: Names = []
    """Providers whose absence is an error."""
    plugins: list[FilePath] = []
    entry_points: bool = False
    """Its installed packages register providers or ops, so only its own Python knows the names."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = None
    env: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "a variable name")], EnvValue] = {}
    secrets: Names = []
    """Variables of `env` that are credentials, although neither name nor value shows it."""
    packages: list[Annotated[str, matching(r"\w[^\r\n\\]*", "a pip requirement")]] = []
    """Installed on top of the base. They cannot replace the vendor's torch."""
    wheelhouse: FilePath | None = None
    """A folder of wheels. With it, pip uses no index."""
    ca_bundle: FilePath | None = None
    shm_size: Size = "16g"
    memory: Size | None = None
    network: Annotated[str, *one_of("network", ("none", "bridge", "host"))] = "none"
    capabilities: Annotated[
        list[Annotated[str, matching(r"[A-Za-z_]+", "a capability such as IPC_LOCK")]],
        BeforeValidator(listed),
        ONE_OR_MANY,
    ] = []
    """Linux capabilities that the container gets besides the engine's default ones."""
    security_options: Annotated[list[SecurityOption], BeforeValidator(listed), ONE_OR_MANY] = []
    """As for `docker run --security-opt`."""
    cdi: bool = False
    """Ask for NVIDIA devices by their CDI names."""
    engine: (
        Annotated[str, matching(r"(ssh|tcp|unix)://\S+", "an address such as ssh://node1")] | None
    ) = None
    """Another machine's Docker engine."""
    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None
    known_failures: FilePaths = []
    shipped_known_failures: bool = True
    """Expect the faults in vendors' libraries that accel-bench knows of."""
    retries: Annotated[int, Field(ge=0, le=100)] = 0
    """How often a red case is run again, to tell whether it is flaky."""
    external: dict[Name, External] = {}


class Target(Settings):
    platform: PlatformName

    def check(self) -> None:
        """What the keys must satisfy together."""
        if not self.base and self._builds_an_image:
            raise ValueError("the key 'base' is missing (or 'python', to run without a container)")
        if self.engine and (self.slurm or self.python):
            raise Misplaced("engine", "a target on a remote engine has no 'slurm' or 'python'")
        if self.slurm and isinstance(self.devices, list):
            raise Misplaced("devices", "Slurm chooses the devices; give a count")
        if self.kubernetes:
            self._check_for_pods(self.kubernetes)
        asked = self.slurm.settings if self.slurm else ["exclusive"]
        if self.platform in _ARCHITECTURES and not any(
            name.startswith(("gres", "gpus", "exclusive")) for name in asked
        ):
            message = (
                "ask for devices with `gres`, or the whole node with `options: {exclusive: true}`"
            )
            raise Misplaced("slurm", message)
        pattern, examples = _ARCHITECTURES.get(self.platform, (".*", ()))
        if self.arch and not re.fullmatch(pattern, self.arch):
            raise Misplaced("arch", unknown(f"{self.platform} arch", self.arch, examples))
        most = max(self.world_sizes, default=1)
        each = -(-most // self.nodes)
        if (
            self.platform in ("cuda", "rocm")
            and each > self.device_count
            and not self.share_devices
        ):
            message = f"{most} ranks need `devices: {each}`, or `share_devices: true`"
            raise Misplaced("world_sizes", message)
        self._check_nodes()

    def _check_nodes(self) -> None:
        options = self.slurm.options if self.slurm and self.nodes > 1 else {}
        for name in options.keys() & {"nodes", "ntasks", "ntasks-per-node"}:
            raise Misplaced("slurm", f"the option '{name}' follows from `nodes`; leave it out")
        if self.nodes == 1:
            if self.fabric:
                raise Misplaced("fabric", "it lies between nodes, so it needs `nodes: 2` or more")
        elif not (self.slurm or self.kubernetes):
            raise Misplaced("nodes", "several nodes need `slurm` or `kubernetes` to start them")
        elif self.platform == "xla-cpu":
            raise Misplaced("nodes", "the ranks of xla-cpu are threads of one process")
        elif max(self.world_sizes, default=self.nodes) < self.nodes:
            message = f"no case would reach all {self.nodes} nodes; add {self.nodes} or more"
            raise Misplaced("world_sizes", message)

    def _check_for_pods(self, kubernetes: Kubernetes) -> None:
        if self.slurm or self.python:
            raise Misplaced("kubernetes", "a target on Kubernetes has no 'slurm' or 'python'")
        if not kubernetes.registry:
            raise Misplaced("kubernetes", "the key 'registry' is missing")
        if isinstance(self.devices, list):
            raise Misplaced("devices", "Kubernetes chooses the devices; give a count")
        if not all(re.fullmatch(r"seccomp[=:]unconfined", each) for each in self.security_options):
            raise Misplaced("security_options", "a pod takes only seccomp=unconfined")

    @property
    def secret_env(self) -> dict[str, str]:
        """The variables whose values are never written down or put on a command line."""
        return {k: v for k, v in self.env.items() if k in self.secrets or is_secret(k, v)}

    @property
    def capability_names(self) -> list[str]:
        """In capitals, and without CAP_."""
        return [name.upper().removeprefix("CAP_") for name in self.capabilities]

    @property
    def _builds_an_image(self) -> bool:
        return not self.python and not (self.slurm and self.slurm.srun_args)

    @property
    def device_count(self) -> int:
        return self.devices if isinstance(self.devices, int) else len(self.devices)
