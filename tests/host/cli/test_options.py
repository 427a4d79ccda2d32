import pytest
from typer.testing import CliRunner

from bench.host.cli.app import app
from bench.model.errors import UsageError


@pytest.mark.parametrize(
    "option",
    ["--deadline=1h", "--retries=1", "--parallel=2", "--baseline=a", "--out=a", "--resume"],
)
def test_plan_refuses_what_only_a_run_uses(option):
    answer = CliRunner().invoke(app, ["plan", option])
    assert (answer.exit_code, "No such option" in answer.output) == (2, True)
    assert option.partition("=")[0] in CliRunner().invoke(app, ["run", "--help"]).output


@pytest.mark.parametrize("command", ["plan", "run", "nightly"])
def test_a_package_with_a_login_is_refused_before_anything_is_stored(
    command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    keys = "platform: cpu, base: b, packages: ['k @ https://me:hunter2@lab.example/k.whl']"
    (tmp_path / "matrix.yaml").write_text(f"targets: {{a: {{{keys}}}}}")
    with pytest.raises(UsageError, match="entry 1 of `packages`"):
        CliRunner().invoke(app, [command, "a", "--op", "all_reduce"], catch_exceptions=False)
    assert [path.name for path in tmp_path.iterdir()] == ["matrix.yaml"]
