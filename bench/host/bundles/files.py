"""The files of a bundle. Free text passes through `scrub` on its way in."""

import getpass
import io
import pprint
import re
import shlex
import socket
import tokenize
from collections.abc import Mapping, Sequence
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import jinja2

from bench.host.backends.engine.container import Container
from bench.host.bundles.failure import Failure, Findings
from bench.host.devices.leases import usual_passthrough
from bench.host.reports.text import printable
from bench.host.store.record import ImageRecord
from bench.model.events import Confirmed, Shrunk
from bench.model.investigation import MINIMAL, MOST_MINIMAL_LINES, plugin_folders, tries_needed
from bench.system.plugin_files import plugin_files
from bench.system.privacy import Redactor

_STACK = re.compile(
    r"torch(-xla|-neuronx)?$|(pytorch-)?triton|vllm|amd-aiter|flashinfer|sgl|nvidia-(nccl|cublas)"
    r"|neuronx|libneuron|rocm"
)


def scrub(text: str) -> str:
    """Without this host's names and paths, and without device serial numbers."""
    text = re.sub(r"(?<![\w.])/(?:[^\s/'\"]+/)+", "", text)
    text = re.sub(r"GPU-[0-9a-f-]{16,}", "[device]", text)
    for name in {socket.gethostname(), getpass.getuser()} - {"root", "localhost"}:
        text = re.sub(rf"\b{re.escape(name)}\b", "[redacted]", text)
    return printable(text)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "fenced": _fenced,
        "comment": lambda text: "\n".join(f"# {line}".rstrip() for line in text.splitlines()),
        "python": lambda value: pprint.pformat(value, width=88, sort_dicts=False, compact=True),
    }
    return templates


def _without_secrets(name: str, content: bytes, redact: Redactor) -> bytes:
    """With credentials blanked: in Python's strings and comments, or anywhere in other text."""
    try:
        text = original = decode_source(content)
    except (UnicodeError, SyntaxError):
        return content
    for part in _strings_and_comments(text) if name.endswith(".py") else [text]:
        text = text.replace(part, redact(part))
    return content if text == original else text.encode()


def _strings_and_comments(source: str) -> list[str]:
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    except (SyntaxError, tokenize.TokenError):
        return [source]
    kinds = ("STRING", "FSTRING_MIDDLE", "COMMENT")
    return [token.string for token in tokens if tokenize.tok_name[token.type] in kinds]


def _users_files(failure: Failure, shrunk: Shrunk) -> tuple[list[str], dict[str, bytes]]:
    """The plug-ins that the cases need, and those with all that they import."""
    paths = failure.plugins
    paths = paths if shrunk.plugins is None else [paths[number] for number in shrunk.plugins]
    plugins, files = [], {}
    for folder, path in zip(plugin_folders(len(paths)), paths, strict=True):
        its_files = {f"{folder}/{name}": file for name, file in plugin_files(path).items()}
        plugins.append(next(iter(its_files)))
        for name, file in its_files.items():
            files[name] = _without_secrets(name, file.read_bytes(), failure.redact)
    return plugins, files


def _with_variables(script: bytes, env: Mapping[str, str]) -> bytes:
    """They were set when the script was tried. It imports `os` in its second line."""
    lines = script.splitlines(keepends=True)
    # Those that the provider sets stand in the script already.
    items = [text for k, v in env.items() if (text := f"{k!r}: {v!r}").encode() not in script]
    if not items:
        return script
    rows = [f"os.environ.update({{{items[0]}"]
    for item in items[1:]:
        full = len(rows[-1] + item) > 80 and len(lines) + len(rows) < MOST_MINIMAL_LINES
        rows[-1:] = [f"{rows[-1]},", f"    {item}"] if full else [f"{rows[-1]}, {item}"]
    lines.insert(2, ("\n".join(rows) + "} | dict(os.environ))\n").encode())
    return b"".join(lines)


def docker_run(failure: Failure, shrunk: Shrunk, tag: str) -> str:
    target = failure.target
    ranks = shrunk.runs[-1]["world_size"]
    needed = target.device_count if target.platform == "neuron" else min(ranks, target.device_count)
    target = target.model_copy(update={"devices": needed, "env": {}})
    return shlex.join(Container(tag, target, usual_passthrough(target)).docker_run())


def bundle_files(failure: Failure, findings: Findings, tag: str | None) -> dict[str, bytes]:
    """`tag` names the image that will be built, if one will."""
    shrunk, seen, image = findings.shrunk, findings.confirmed, failure.image
    assert shrunk
    redact = failure.redact
    plugins, users_files = _users_files(failure, shrunk)
    base = image and (image.base_digest or image.base)
    actual = scrub(redact(shrunk.message.partition("\n--- rank")[0]))
    commands = []
    if image and not failure.mounts:
        first = (
            "docker load --input image.tar   # if you were sent one"
            if tag
            else "docker build --tag repro ."
        )
        commands = [first, docker_run(failure, shrunk, tag or "repro")]
    values: dict[str, Any] = {
        "result": failure.result,
        "shrunk": shrunk,
        "hardware": seen.hardware,
        "call": printable(redact(shrunk.call)),
        "actual": actual,
        "summary": "\n".join([*actual.partition("\n")[0].split("; "), *shrunk.needs]),
        "cases": [
            case | {"sample": {k: v for k, v in case["sample"].items() if v}}
            for case in shrunk.runs
        ],
        "settings": {
            "platform": seen.hardware.platform,
            "plugins": plugins,
            "timeout": failure.run.record.timeout,
            "sanitize": failure.run.record.sanitize,
            **failure.division,
            "tries": tries_needed(shrunk.failed, shrunk.tried),
        },
        "env": failure.env,
        "secrets": sorted({*failure.run.record.secrets, *failure.secret_env}),
        "working_copies": [path.resolve().name for path in failure.mounts],
        "users_files": list(users_files),
        "files": findings.files,
        "formula": printable(redact(shrunk.formula)),
        "obstacle": scrub(redact(shrunk.minimal.obstacle)),
        "printed": scrub(redact(shrunk.minimal.output)),
        "elsewhere": sorted({_hardware_of(each) for each in failure.elsewhere}),
        "base": base,
        "has_requirements": bool(findings.files["requirements.txt"].strip()),
        "docker_run": "\n".join(commands),
        "facts": _facts(seen, image, shrunk.libraries),
    }
    templates = _templates()
    rendered = {
        name: templates.get_template(f"{name}.jinja").render(values).encode()
        for name in ("repro.py", "README.md", "Dockerfile")
    }
    exported = dict(findings.files)
    if requirements := exported.pop("requirements.txt"):
        exported["requirements.txt"] = redact(requirements.decode()).encode()
    if script := exported.get(MINIMAL):
        exported[MINIMAL] = _without_secrets(MINIMAL, _with_variables(script, failure.env), redact)
    return exported | users_files | rendered | {".dockerignore": b"image.tar\n"}


def _hardware_of(failure: Failure) -> str:
    hardware = failure.run.record.hardware
    assert hardware  # It has results.
    return f"{hardware.name} ({hardware.arch})"


def _facts(seen: Confirmed, image: ImageRecord | None, libraries: Sequence[str]) -> str:
    hardware, torch = seen.hardware, seen.torch
    facts = {
        "hardware": f"{hardware.name} ({hardware.arch})",
        "driver": hardware.driver,
        "base image": image and f"{image.base} ({image.base_digest or image.base_id})",
        "python": seen.python,
        **{
            name: version
            for name, version in seen.packages.items()
            if _STACK.match(name) or name in libraries
        },
        "cuda": torch and torch.cuda,
        "hip": torch and torch.hip,
    }
    return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)


def write_bundle(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"the container named a file outside the bundle: {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
