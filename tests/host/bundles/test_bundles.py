import re
import shlex
import socket
import statistics
import subprocess
import sys
from importlib.metadata import version

import pytest

from bench.host.backends.engine.images import archive

CASE = "all_reduce/mine/float16/eager/tp2/2x7168-normal"
FAULTY = """
import pathlib
calls = []

@provider("all_reduce", name="mine")
def reduce(x, group):
    total = x.clone()
    dist.all_reduce(total, group=group)
    calls.append(x.shape)
    if {when}:  # the bug
        {act}
    return total
"""


def script(bundle):
    """Where no accel-bench is installed: -S skips the file that an editable install relies on."""
    packages = next(path for path in sys.path if path.endswith("site-packages"))
    command = [sys.executable, "-S", bundle / "repro.py"]
    env = {"PYTHONPATH": packages, "PATH": "/usr/bin:/bin"}
    return subprocess.run(command, cwd="/", env=env, capture_output=True, text=True, check=False)


def mend(plugin):
    plugin.write_text(re.sub(r"if .*:  # the bug", "if False:", plugin.read_text()))


def bundle_of(bench, when, act, *selection):
    plugin = bench.plugin(FAULTY.format(when=when, act=act))
    run = bench.run("--plugin", plugin, *(selection or ("--case", CASE)), "--timeout", 3)
    assert run.code == 1, run.text
    made = bench("repro", run.out, "--case", run.red()[0]["id"], "--out", "bug", "--budget", 60)
    assert made.code == 0, made.text
    return made.text, bench.folder / "bug"


@pytest.mark.slow
def test_a_wrong_tail_is_shrunk_explained_and_replayed(bench):
    selection = ("--case", "all_reduce/mine/float16/eager/tp3/37x203-scales")
    text, bundle = bundle_of(bench, "x.numel() % 8", "total.view(-1)[-1] += 1", *selection)
    assert "to 1 elements" in text
    assert "only when the length is not a multiple of 8" in text
    assert "def reduce(x, group):" in (bundle / "repro.py").read_text()
    assert script(bundle).returncode == 1
    mend(bundle / "plugins/plugin.py")
    assert script(bundle).returncode == 0
    (bundle / "plugins/plugin.py").write_text("import a_library_that_is_not_here")
    assert script(bundle).returncode == 2


@pytest.mark.slow
def test_a_bundle_names_the_plug_ins_libraries_and_stops_at_a_breakpoint(bench, on_a_terminal):
    plugin = bench.plugin(f"import yaml\n{FAULTY.format(when=True, act='total += 1')}")
    run = bench.run("--plugin", plugin, "--case", "all_reduce/mine/float32/eager/tp1/3-normal")
    made = bench("repro", run.out, "--out", "bug", "--tries", 1, "--budget", 0)
    assert made.code == 0, made.text
    (bundle,) = (bench.folder / "bug").iterdir()
    assert f"\npyyaml: {version('pyyaml')}\n" in (bundle / "README.md").read_text()

    copy = bundle / "plugins/plugin.py"
    copy.write_text(copy.read_text().replace("total += 1", "breakpoint()"))
    with on_a_terminal(bundle / "repro.py", "--debug") as user:
        user.until("(Pdb)")
        assert "(3,)" in user.ask("p tuple(x.shape)")
        user.type("continue")
        user.until("passed all_reduce/mine/")
        assert user.process.wait(60) == 0


@pytest.mark.rig
def test_a_bundle_draws_a_large_spliced_input_again(bench):
    case = "all_reduce/mine/float16/eager/tp1/512x4100-normal-spliced"
    _, bundle = bundle_of(bench, "x.shape == (512, 4100)", "total[-1] = 0", "--case", case)
    assert (bundle / "inputs.safetensors").stat().st_size < 1000
    assert "only the last row" in script(bundle).stdout


@pytest.mark.slow
def test_a_crash_shrinks(bench):
    text, bundle = bundle_of(bench, "group.rank() == 1", "os.abort()", "--case", CASE)
    assert "to 1 elements" in text
    assert "only with 2 ranks" in text
    assert "SIGABRT" in script(bundle).stdout


@pytest.mark.rig
def test_a_hang_shrinks(bench):
    selection = ("--case", "all_reduce/mine/float16/eager/tp1/12x256-normal-again")
    text, bundle = bundle_of(bench, "len(calls) > 1 and len(x) > 8", "time.sleep(999)", *selection)
    assert "tp1/9x1-normal" in text
    assert "hung" in script(bundle).stdout


@pytest.mark.slow
def test_a_failure_that_needs_an_earlier_case_keeps_just_that_one(bench):
    when = "x.ndim == 1 and (2, 7168) in calls"
    text, bundle = bundle_of(bench, when, "total += 1", "-k", "mine/float16/eager/tp1")
    assert "only after 1 earlier case" in text
    assert script(bundle).returncode == 1


@pytest.mark.slow
def test_a_failure_that_is_gone_gives_no_bundle(bench):
    plugin = bench.plugin(FAULTY.format(when="os.environ.get('BUG')", act="total += 1"))
    run = bench.run("--plugin", plugin, "--case", CASE, env={"BUG": "1"})
    gone = bench("repro", run.out, "--out", "bug")
    assert (gone.code, "fails in 0 of 5" in gone.text) == (1, True)
    assert not (bench.folder / "bug").exists()
    assert bench("repro", run.out, "--out", "bug", "--env", "BUG=1", "--budget", 0).code == 0
    assert script(next((bench.folder / "bug").iterdir())).returncode == 1


@pytest.mark.slow
def test_a_run_without_a_container_is_reproduced_with_its_own_interpreter(bench):
    python = bench.write("python", f'#!/bin/sh\nBUG=1 exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    bench.write("matrix.yaml", "targets: {own: {platform: cpu, python: ./python}}")
    plugin = bench.plugin(FAULTY.format(when="os.environ.get('BUG')", act="total += 1"))
    run = bench.run("own", "--plugin", plugin, "--case", CASE)
    plugin.unlink()
    assert "fails in 5 of 5" in bench("repro", run.out, "--out", "bug", "--budget", 0).text
    (bench.folder / "matrix.yaml").unlink()
    assert "fails in 0 of 5" in bench("repro", run.out, "--out", "again").text


@pytest.mark.rig
def test_a_saved_image_fails_on_an_empty_engine(bench, torch_image, root, tmp_path_factory):
    secrets = {"HOST": "hunter2-of-the-host", "TARGET": "hunter3-of-the-target"}
    bench.env["HF_TOKEN"] = secrets["HOST"]
    target = f"platform: cpu, base: '{torch_image}', env: {{LICENCE: {secrets['TARGET']}}}"
    bench.write("matrix.yaml", f"targets: {{cpu: {{{target}}}}}")
    plugin = bench.plugin(
        FAULTY.format(when="True", act="raise ValueError(os.environ.get('LICENCE'))")
    )
    run = bench.run("cpu", "--plugin", plugin, "--case", CASE)
    assert "[redacted]" in run.red("cpu")[0]["message"]
    made = bench("repro", run.out, "--case", CASE, "--out", "bug", "--save")
    assert made.code == 0, made.text

    bundle = bench.folder / "bug"
    for secret in secrets.values():
        assert (
            subprocess.run(["grep", "-rqaF", secret, run.out, bundle], check=False).returncode == 1
        )
    private = [str(bench.folder), *({socket.gethostname()} - {"localhost"})]
    for name in ("README.md", "repro.py", "Dockerfile"):
        assert not any(
            re.search(rf"{re.escape(word)}\b", (bundle / name).read_text()) for word in private
        )

    home = tmp_path_factory.mktemp("e")
    engine_script = root / "scripts" / "private-engine"
    address = subprocess.check_output([engine_script, "start", home], text=True).strip()
    try:
        lines = [
            line
            for line in (bundle / "README.md").read_text().splitlines()
            if line[:7] == "docker "
        ]
        load, start = (shlex.split(line, comments=True) for line in lines)
        options = {
            "cwd": bundle,
            "env": bench.env | {"DOCKER_HOST": address},
            "capture_output": True,
            "text": True,
        }
        subprocess.run(load, check=True, **options)
        failed = subprocess.run(start, check=False, **options)
        assert "none" in start
        assert (failed.returncode, "ValueError" in failed.stdout) == (1, True), failed.stderr
        mend(bundle / "plugins/plugin.py")
        start[2:2] = ["--volume", f"{bundle}/plugins:/repro/plugins"]
        assert subprocess.run(start, check=False, **options).returncode == 0
    finally:
        subprocess.run([engine_script, "stop", home], check=True)


def nightly_base(engine, parent, number):
    """Version 5 of `kernels` brings the bug; image 3 cannot import torch."""
    site = "usr/local/lib/python3.11/dist-packages"
    files = {
        "Dockerfile": f"FROM {parent}\nCOPY usr /usr".encode(),
        f"{site}/kernels.py": f"VERSION = {number}".encode(),
        f"{site}/kernels-1.{number}.dist-info/METADATA": b"Name: kernels",
    }
    if number == 3:
        files[f"{site}/torch/__init__.py"] = b"raise ImportError('a broken nightly')"
    tag = f"accel-bench-test-nightly:{number}"
    with archive(files) as context:
        engine.images.build(fileobj=context, custom_context=True, tag=tag, rm=True)
    return tag


@pytest.mark.rig
def test_bisect_finds_the_first_bad_image_of_eight(bench, engine, torch_image):
    bases = [nightly_base(engine, torch_image, number) for number in range(8)]
    bench.write("matrix.yaml", f"targets: {{cpu: {{platform: cpu, base: '{bases[-1]}'}}}}")
    plugin = bench.plugin(
        "import kernels" + FAULTY.format(when="kernels.VERSION >= 5", act="total += 1")
    )
    run = bench.run("cpu", "--plugin", plugin, "--case", CASE)
    found = bench("bisect", run.out, "--case", CASE, "--bases", *bases)
    assert found.code == 0, found.text
    assert f"first bad image: {bases[5]}" in found.text
    assert re.search(r"kernels +1\.4 +1\.5", found.text)
    around = bench("bisect", run.out, "--case", CASE, "--bases", bases[2], bases[3], bases[5])
    assert f"could not run: {bases[3]}" in around.text


@pytest.mark.rig
def test_every_planted_fault_gives_a_bundle_that_reproduces(bench):
    caught = re.findall(
        r"^local: \S+ at (\S+)", bench("selftest", "--provider", "fault").text, re.M
    )
    plugin = bench.plugin("import bench.selftest")
    sizes, lost = [], []
    for number, case in enumerate(caught):
        # A race may not show in one try.
        repeats = 5 if ".k9." in case else 1
        run = bench.run("--plugin", plugin, "--case", case, "--repeat", repeats)
        made = bench("repro", run.out, "--case", case, "--out", f"bug{number}")
        if made.code or script(bench.folder / f"bug{number}").returncode != 1:
            lost.append((case, made.text))
        else:
            sizes.append(
                [
                    float(n)
                    for n in re.search(
                        r"from (\d+) to (\d+) elements in (\S+) s", made.text
                    ).groups()
                ]
            )
        print(made.text, flush=True)
    before, after, seconds = (statistics.median(column) for column in zip(*sizes, strict=True))
    small = sum(row[1] <= 256 for row in sizes)
    print(f"{len(sizes)} bundles, {small} small; medians {before} to {after} in {seconds} s")
    assert not lost
