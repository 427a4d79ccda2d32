"""Compile caches that outlive a container."""

import os
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from bench.host.backends.engine.client import engine as connect
from bench.host.backends.engine.container import Container
from bench.host.backends.engine.images import ensure_image
from bench.host.config.target import Target
from bench.host.devices import Passthrough
from bench.system import caches

COUNT = 'echo x >> "$BENCH_COMPILE_CACHE/$0"; wc -l < "$BENCH_COMPILE_CACHE/$0"'


def test_locks_and_half_written_files_are_cleared_and_finished_ones_kept(tmp_path):
    program = Path(sys.executable).read_bytes()
    kept = {"a/whole.so": program, "a/a.h.gch": b"gpch+014" * 9, "a/model.done": b""}
    debris = {"b/cut.so": program[:-1], "b/cut.json": b"{}", "c/empty.o": b"", "d/empty.py": b""}
    debris |= {"e/b.h.gch": b"gpcWrite" * 9, "f/linking.so": bytes(64) + program[64:]}
    debris |= dict.fromkeys(["a/lock", "a/lock_module_norm", "a/model.hlo_module.pb.lock"], b"")
    cache = caches.open_cache(tmp_path, "stock")
    for name, content in (kept | debris).items():
        (cache / name).parent.mkdir(exist_ok=True)
        (cache / name).write_bytes(content)
    caches.open_cache(tmp_path, "stock")
    assert {str(path.relative_to(cache)) for path in cache.glob("*/*")} == kept.keys()


def test_an_edit_that_keeps_size_and_date_still_changes_the_key(bench):
    def key():
        return caches.code_key(bench.folder / "files", bench.folder / "work")

    keys = [key()]
    for name in ("files/0/plugin.py", "work/kernels/csrc/norm.h"):
        for text in "12":
            os.utime(bench.write(name, text), (0, 0))
            keys.append(key())
            time.sleep(0.02)  # A tick of the file system's clock.
    assert len(set(keys)) == len(keys)
    for name in ("files/1/cases.txt", "work/kernels/.git/index", "work/kernels/__pycache__/a.pyc"):
        bench.write(name, "")
    assert key() == keys[-1]


def test_only_the_latest_edits_keep_their_caches(tmp_path):
    keys = ["stock", *(f"{n:016x}" for n in range(caches.KEPT + 2))]
    for age, key in enumerate(keys):
        os.utime(caches.open_cache(tmp_path, key), (age, age))
    assert {path.name for path in tmp_path.iterdir()} == {"stock", *keys[-caches.KEPT :]}


@pytest.fixture(scope="module")
def client(engine):
    with connect() as client:
        yield client


def container_of(client, base, platform):
    target = Target(platform=platform, base=base)
    return Container(ensure_image(client, target, print).id, target, Passthrough()).fitted_to(
        client
    )


def output_of(client, container, *command):
    return b"".join(out or err for out, err in container.running(*command).run(client)).decode()


@pytest.mark.slow
def test_a_cache_is_kept_for_one_stack_user_and_code_and_never_shared_at_once(
    client, torch_image, bench, monkeypatch
):
    ours, other_stack = (container_of(client, torch_image, name) for name in ("cpu", "rocm"))
    counting = ("sh", "-c", COUNT, uuid.uuid4().hex)

    def count(container):
        return int(output_of(client, container, *counting))

    assert [count(ours), count(ours), count(other_stack)] == [1, 2, 1]
    plugin = bench.write("plugin.py", "one")
    assert [count(ours.with_plugins([plugin])[0]) for _ in "12"] == [1, 2]
    assert count(ours.with_plugins([bench.write("plugin.py", "two")])[0]) == 1

    holder = ours.running("sh", "-c", "echo holding; sleep 100").run(client)
    next(holder)
    assert count(ours) == 1
    holder.close()  # With SIGKILL.
    assert count(ours) == 3

    monkeypatch.setattr(os, "getuid", lambda: 4321)
    mounted = replace(ours, mounts=[bench.write("kernels/a.py", "").parent])
    assert [count(mounted), count(mounted)] == [1, 2]


@pytest.mark.slow
def test_aiter_gets_the_images_modules_but_not_a_working_copys(client, torch_image, bench):
    files = {f"/opt/accel-bench/aiter/{name}": b"" for name in ("__init__.py", "jit/module_a.so")}
    installed = replace(container_of(client, torch_image, "rocm"), files=files)
    listing = ("sh", "-c", 'mkdir -p "$AITER_JIT_DIR"; ls "$AITER_JIT_DIR"')
    assert output_of(client, installed, *listing) == "module_a.so\n"
    for name in ("__init__.py", "jit/module_a.so"):
        bench.write(f"copy/aiter/{name}", "")
    assert output_of(client, replace(installed, mounts=[bench.folder / "copy"]), *listing) == ""


@pytest.mark.rig
def test_inductor_compiles_nothing_in_a_second_container_and_survives_a_cut_file(
    client, torch_image
):
    container = container_of(client, torch_image, "cpu")
    run = ("python3", "-m", "bench.runner", "--op=silu_and_mul", "--mode=compile")
    built = 'find -L /tmp/compile-cache /tmp/torchinductor_* -name "*.so" -o -name "*.gch"'
    dates = ("sh", "-c", f"{built} | sort | xargs stat -c '%n %y'")
    assert "passed" in output_of(client, container, *run)
    before = output_of(client, container, *dates)
    assert ".so" in before
    assert "passed" in output_of(client, container, *run)
    assert output_of(client, container, *dates) == before
    output_of(client, container, "sh", "-c", f"{built} | grep so$ | xargs truncate -s 4096")
    assert "passed" in output_of(client, container, *run)
