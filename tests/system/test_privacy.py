import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.system.privacy import Redactor, is_secret, redact, secrets_in

SETTINGS = {
    "VLLM_ATTENTION_BACKEND": "ROCM_AITER_FA",
    "LAB_RC": "rc2",
    "TEST_DTYPE": "bfloat16",
    "KEY_CACHE_DTYPE": "float8_e4m3fn",
    "VLLM_FUSION_PASS": "1",
    "MAX_NUM_TOKENS": "131072",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_COMMIT": "84077b3c1d2e3f405162738495a6b7c8d9e0f1a2",
    "MODEL": "meta-llama/Llama-3.1-405B-Instruct-FP8",
    "PYTORCH_ROCM_ARCH": "gfx90a;gfx942;gfx950",
    "MIRROR": "https://mirror.example/simple?format=json",
    "AUTHOR": "kernel-team",
    "MAX_TOKEN_NUM": "8192",
    "TOKEN_BLOCK": "256",
    "VLLM_NORM_PASS": "rms_quant",
    "DRAFT_MODEL": "Qwen3Next80BA3BInstruct4bit",
    "LAB_CONFIG": "{'pass_config': {'fuse': True}, 'token': 4096, 'eos_token': 'stop'}",
    "RUN_AS": "-u 1000:1000",
}
SECRETS = {
    "GITHUB_PAT": "correct-horse-1",
    "DB_PASS": "tr0ub4",
    "PGPASSWORD": "staple battery",
    "DEPLOY_KEY": "Zmlyc3RsaW5lb2ZrZXk\nc2Vjb25kbGluZW9ma2V5",
    "LICENCE": "hunter3-xyz",
    "PIP_INDEX_URL": "https://ci:p%40ssw0rd-9@index.example/simple",
    "https_proxy": "bob:pr0xy-pw@proxy.example:3128",
    "WHEEL": "https://git.example/a.whl?private_token=q7Zk-93jfLs",
    "LAB_CFG": '{"user":"me","password":"kkjjffffff"}',
    "HEADERS": "X-Api-Key: zzqqxxvvnn",
    "DB": "host=h user=me password=wwqqzzkkpp",
    "CURL_OPTS": "-s -u me:ooppiiiiii",
    "NETRC": "machine h login me password vvbbhhhhhh",
    "LAB_THING": "Xk29fJq8Lm3zR7vB1c",
}
SECRET_PARTS = (
    *("correct-h", "tr0ub4", "staple b", "Zmlyc3Rs", "c2Vjb25k", "hunter3", "ssw0rd"),
    *("pr0xy-pw", "q7Zk-93", "Xk29fJq8", "kkjjff", "zzqqxx", "wwqqzz", "ooppii", "vvbbhh"),
)


def test_settings_and_secrets_are_told_apart():
    everything = SETTINGS | SECRETS
    assert {name for name, value in everything.items() if is_secret(name, value)} == SECRETS.keys()


@pytest.mark.parametrize("spell", [str, json.dumps, lambda env: " ".join(env.values())])
def test_a_dump_of_the_environment_keeps_its_settings_and_loses_its_secrets(spell):
    text = Redactor(secrets_in(SETTINGS | SECRETS))(spell(SETTINGS | SECRETS))
    assert [part for part in SECRET_PARTS if part in text] == []
    assert [value for value in SETTINGS.values() if value not in text] == []


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach https://ci:s3cr3t/x@host/simple",
        "cannot reach https://ci:s3cr3t@x@host/simple",
        "GET /a.whl?x=1&X-Amz-Signature=s3cr3t HTTP/1.1",
        "{'Authorization': 'Basic s3cr3tAAAA=='}",
        "environ({'REGISTRY_TOKEN': 's3cr3t', 'A': 'b'})",
        "REGISTRY_TOKEN=s3cr3t\nA=b",
        '{"user": "me", "password": "s3cr3t"}',
        "X-Api-Key: s3cr3t",
        "login --password s3cr3t",
        "got ghp_s3cr3tAAAAAAAAAAAAAAAAAAAAAAAA",
        "-----BEGIN RSA PRIVATE KEY-----\\ns3cr3tAAAAAAAAAAAAAAAA",
    ],
)
def test_a_credential_of_unknown_origin_is_known_by_its_form(text):
    assert "s3cr3t" not in redact(text)
    assert redact(redact(text)) == redact(text)


@given(st.text("abcXYZ019+/\n'", min_size=12, max_size=40), st.data())
def test_a_secret_that_was_cut_is_still_blanked(secret, data):
    start = data.draw(st.integers(0, len(secret) - 8))
    piece = secret[start : data.draw(st.integers(start + 8, len(secret)))]
    assert Redactor([secret])(f"<{piece}>") == "<[redacted]>"


@pytest.mark.slow
def test_settings_are_recorded_compared_and_reproduced_and_secrets_never_written(bench):
    plugin = bench.plugin(
        """
        LOGIN = "https://me:in-the-plugin@host/"

        @provider("all_reduce", name="mine")
        def mine(x, group):
            if os.environ.get("LAB_RC") == "rc2" and os.environ["ODD"]:
                raise RuntimeError(os.environ["TEST_DTYPE"], dict(os.environ))
            return x
        """
    )
    on_host = {name: SECRETS[name] for name in ("PIP_INDEX_URL", "https_proxy", "GITHUB_PAT")}
    bench.env |= on_host

    def night(**changes):
        env = SETTINGS | dict(SECRETS.items() - on_host.items()) | {"ODD": "plainword"} | changes
        target = {"platform": "cpu", "python": sys.executable, "env": env, "secrets": "ODD"}
        bench.write("matrix.yaml", json.dumps({"targets": {"a": target}}))
        return bench.run("a", "--plugin", plugin, "-k", "mine/bfloat16/eager/tp1/8-")

    before, now = night(LAB_RC="rc1", DB_PASS="earlier"), night()
    assert "RuntimeError: ('bfloat16'" in now.red("a")[0]["message"]
    changes = bench("diff", before.out, now.out).text
    assert "$LAB_RC: rc1 -> rc2" in changes
    assert "secret $DB_PASS: changed" in changes
    assert "DEPLOY_KEY" not in changes.partition("environment")[2]
    made = bench("repro", now.out, "--out", "bug", "--budget", 0)
    assert made.code == 0, made.text

    files = [*now.out.rglob("*"), *(bench.folder / "bug").rglob("*")]
    written = [
        p.read_text(errors="replace") for p in files if p.is_file() and "bench" not in p.parts
    ]
    text = "".join([now.text, changes, made.text, *written])
    assert [part for part in (*SECRET_PARTS, "plainword") if part in text] == []
    assert "in-the-plugin" not in next((bench.folder / "bug").rglob("plugin.py")).read_text()
    assert "'LAB_RC': 'rc2'" in text
